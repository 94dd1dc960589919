#include "config/envfile.h"

#include <ctype.h>

#include "common/decode.h"

int envfile_parse(const char *data, size_t size,
                  void (*visit)(const struct env_line *line, void *userdata), void *userdata,
                  unsigned *ret_fatal_line) {
    _cleanup_text_ struct text content = {0};
    unsigned number = 0;

    decode_text(data, size, &content);
    for (char *start = content.data, *stop = start + content.length; start < stop;) {
        struct env_line line = {.number = ++number, .name = start};
        char *end = start;

        while (end < stop && *end != '\r' && *end != '\n')
            end++;
        char *equals = memchr(start, '=', (size_t)(end - start));
        char *next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : 1);
        *end = '\0';

        /* .NET cuts a name or a value at a NUL, as C does, but throws if no name is left. */
        if (equals && equals > start) {
            if (*start == '\0') {
                *ret_fatal_line = number;
                return -EILSEQ;
            }
            *equals = '\0';
            line.value = equals + 1;
        }
        visit(&line, userdata);
        start = next;
    }
    return 0;
}

static bool has_expansion(const char *value) {
    /* A dollar counts only at the start of a word or a path, since passwords hold dollars too. */
    for (const char *at = strchr(value, '$'); at; at = strchr(at + 1, '$'))
        if ((at == value || strchr(":/ =", at[-1])) &&
            (isupper((unsigned char)at[1]) || at[1] == '{' || at[1] == '('))
            return true;
    return after_prefix(value, "~/");
}

enum env_oddity env_line_oddity(const struct env_line *line) {
    const char *start = line->name + strspn(line->name, " \t"), *value = line->value;

    /* "#A=1" sets a variable named "#A", which leaves A alone, as its writer meant. */
    if (*start == '#' || *start == ';' || (!value && !*start))
        return ENV_PLAIN;
    if (!value)
        return ENV_NO_ASSIGNMENT;
    if (after_prefix(start, "export ") || after_prefix(start, "export\t"))
        return ENV_EXPORT;
    if (!is_made_of(line->name, "_.-"))
        return ENV_ODD_NAME;
    if (!*value)
        return ends_with(line->name, "_VISIBLE_DEVICES") ? ENV_EMPTY_LIST : ENV_PLAIN;
    if (*value == '"' || *value == '\'')
        return ENV_QUOTES;
    if (strstr(value, " #") || strstr(value, "\t#"))
        return ENV_COMMENT;
    if (strchr(" \t", value[0]) || strchr(" \t", value[strlen(value) - 1]))
        return ENV_PADDED_VALUE;
    return has_expansion(value) ? ENV_EXPANSION : ENV_PLAIN;
}
