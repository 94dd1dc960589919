#include "clients/labels.h"

#include <regex.h>

static const struct field {
    const char *name, *variable, *pattern;
} fields[] = {
    {"{arch}", "RUNNER_GPU_ARCH", "gfx[0-9a-f]{3,4}"},
    {"{product}", "RUNNER_GPU_PRODUCT", "MI(100|210|250X?|[3-9][0-9]{2}[A-Z])"},
    {"{count}", "RUNNER_GPU_COUNT", "[0-9]+"},
};

static const struct field *field_at(const char *at) {
    FOR_EACH(field, fields, ELEMENTSOF(fields))
        if (after_prefix(at, field->name))
            return field;
    return NULL;
}

static int find(const json_t *labels, const char *label) {
    for (size_t i = 0; i < json_array_size(labels); i++)
        if (strcasecmp(json_string_value(json_array_get(labels, i)) ?: "", label) == 0)
            return (int)i;
    return -ENOENT;
}

bool labels_have(const json_t *labels, const char *label) {
    return find(labels, label) >= 0;
}

void labels_add(json_t *labels, const char *label) {
    if (*label && !labels_have(labels, label))
        json_array_append_new(labels, json_string(label));
}

void labels_remove(json_t *labels, const char *label) {
    int index = find(labels, label);

    if (index >= 0)
        json_array_remove(labels, (size_t)index);
}

json_t *labels_parse(const char *list) {
    _cleanup_free_ char *copy = xstrdup(list);
    json_t *labels = must(json_array());

    for (char *rest = copy, *label; (label = strsep(&rest, ","));)
        labels_add(labels, trim(label));
    return labels;
}

json_t *labels_expand(const char *templates, const json_t *job_variables) {
    _cleanup_json_ json_t *list = labels_parse(templates);
    json_t *labels = must(json_array());

    FOR_EACH_LABEL(template, list) {
        _cleanup_text_ struct text label = {0};
        bool is_known = true;

        for (const char *at = template; *at;) {
            const struct field *field = field_at(at);
            const char *value = field ? json_get_string(job_variables, field->variable) : at;

            is_known &= *value != '\0';
            text_add(&label, value, field ? strlen(value) : 1);
            at += field ? strlen(field->name) : 1;
        }
        if (is_known)
            labels_add(labels, text_string(&label));
    }
    return labels;
}

static bool fits(const char *template, const char *label) {
    _cleanup_text_ struct text pattern = {0};
    regex_t expression;

    text_addf(&pattern, "^");
    for (const char *at = template; *at;) {
        const struct field *field = field_at(at);

        if (field)
            text_addf(&pattern, "%s", field->pattern);
        else
            text_addf(&pattern, "%s%c", strchr(".[\\()*+?{|^$", *at) ? "\\" : "", *at);
        at += field ? strlen(field->name) : 1;
    }
    text_addf(&pattern, "$");
    if (regcomp(&expression, pattern.data, REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
        return false;

    bool matches = regexec(&expression, label, 0, NULL, 0) == 0;
    regfree(&expression);
    return matches;
}

bool label_fits_template(const char *templates, const char *label) {
    _cleanup_json_ json_t *list = labels_parse(templates);

    FOR_EACH_LABEL(template, list)
        if (fits(template, label))
            return true;
    return false;
}
