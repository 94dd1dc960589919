/* Turns a config into JSON and back: for the last good one, and for users who cannot read it. */
#include "common/string-list.h"
#include "config/loader.h"

static bool is_public(const struct setting *setting) {
    return !setting->secret && !streq(setting->key, "command") && !streq(setting->key, "app_id");
}

/* A config is saved as its lines, so that restoring it checks them as loading a file does. */
struct saved_line {
    char *name, *value, *origin;
};

struct saved_section {
    char *kind, *label;
    struct saved_line *lines;
    size_t n_lines;
};

struct saved_config {
    struct saved_section *sections;
    size_t n_sections;
    struct string_list notices;
};

static const struct field line_fields[] = {
    FIELD(struct saved_line, "name", name),
    FIELD(struct saved_line, "value", value),
    FIELD(struct saved_line, "origin", origin),
    {0},
};

static const struct field section_fields[] = {
    FIELD(struct saved_section, "kind", kind),
    FIELD(struct saved_section, "label", label),
    FIELD_LIST(struct saved_section, "lines", lines, n_lines, line_fields),
    {0},
};

static const struct field config_fields[] = {
    FIELD_LIST(struct saved_config, "sections", sections, n_sections, section_fields),
    FIELD_STRING_LIST(struct saved_config, "notices", notices),
    {0},
};

static void saved_config_done(struct saved_config *saved) {
    fields_release(config_fields, saved);
}

static void save_section(struct saved_config *all, const struct section *section, const char *kind,
                         bool whole) {
    struct saved_section *saved = ARRAY_APPEND(all->sections, all->n_sections);

    saved->kind = xstrdup(kind);
    saved->label = section->label ? xstrdup(section->label) : NULL;
    FOR_EACH(line, section->assignments, section->n_assignments)
        if (whole || is_public(line->setting))
            *ARRAY_APPEND(saved->lines, saved->n_lines) =
                (struct saved_line){.name = setting_flat_name(line->setting),
                                    .value = xstrdup(line->value),
                                    .origin = xstrdup(line->origin)};
}

json_t *config_save(const struct config *config, bool whole) {
    _cleanup_(saved_config_done) struct saved_config saved = {0};

    save_section(&saved, &config->node, "daemon", whole);
    FOR_EACH(section, config->runners, config->n_runners)
        save_section(&saved, section, "runner", whole);
    FOR_EACH(section, config->disks, config->n_disks)
        save_section(&saved, section, "disk", whole);
    if (whole)
        FOR_EACH(section, config->sites, config->n_sites)
            save_section(&saved, section, "site", whole);
    FOR_EACH(notice, config->notices, config->n_notices)
        string_list_addf(&saved.notices, "%s", *notice);
    return fields_write(config_fields, &saved);
}

static char *restore_section(struct loader *loader, const struct saved_section *saved) {
    static const char no_origin[] = "the saved config:";
    char *error = loader_take_header(loader, saved->kind ?: "", saved->label ?: "", no_origin);

    FOR_EACH(line, saved->lines, saved->n_lines)
        if (!error)
            error = loader_take_value(loader, line->name ?: "", line->value ?: "",
                                      line->origin && strchr(line->origin, ':') ? line->origin
                                                                                : no_origin);
    return error;
}

int config_restore(const json_t *json, struct config **ret, char **ret_error) {
    _cleanup_(config_freep) struct config *config = xcalloc(1, sizeof(*config));
    _cleanup_(saved_config_done) struct saved_config saved = {0};
    struct loader loader = {.config = config, .is_restoring = true};
    char *error = NULL;

    fields_read(config_fields, &saved, json);
    FOR_EACH(section, saved.sections, saved.n_sections)
        error = error ?: restore_section(&loader, section);
    *ret_error = error ?: config_complete(config);
    if (*ret_error)
        return -EINVAL;
    /* Restoring finds only some of the notices again, so the saved ones replace them all. */
    while (config->n_notices > 0)
        free(config->notices[--config->n_notices]);
    FOR_EACH(notice, saved.notices.items, saved.notices.count)
        *ARRAY_APPEND(config->notices, config->n_notices) = xstrdup(*notice);

    *ret = TAKE_PTR(config);
    return 0;
}
