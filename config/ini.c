/* inih parses the file. The reader in front of it guards against what inih would misread without a
 * word: it cuts a section's name at 49 bytes and passes over an empty section, and it takes a
 * comment character between quotes for a comment. */
#include "config/ini.h"

#include <ini.h>

#include "common/decode.h"
#include "common/file.h"
#include "common/quantity.h"

#define FILE_MAX_BYTES MIB

struct reader {
    const struct ini_handlers *handlers;
    const char *path;
    char *rest; /* of the file */
    int line_number;

    const char *remark; /* what follows a semicolon that ends this line's value */
    char *origin;
    char *error;
};

/* A comment starts a line or follows a space, outside quotes. Returns its text if it starts with a
 * semicolon. */
static const char *cut_comment(char *line) {
    for (char *at = line; *at; at++) {
        bool starts_word = at == line || strchr(" \t", at[-1]);
        char *closing = (*at == '"' || *at == '\'') && (starts_word || at[-1] == '=')
                            ? strchr(at + 1, *at)
                            : NULL;

        if (closing)
            at = closing;
        else if ((*at == '#' || *at == ';') && starts_word) {
            const char *remark = *at == ';' ? trim(at + 1) : NULL;

            *at = '\0';
            return remark;
        }
    }
    return NULL;
}

static char *unquote(char *value) {
    size_t length = strlen(value);

    if (length < 2 || !strchr("\"'", value[0]) || strchr(value + 1, value[0]) != value + length - 1)
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

static char *next_line(struct reader *reader) {
    char *line = reader->rest, *end = line + strcspn(line, "\r\n");

    reader->rest = end + (after_prefix(end, "\r\n") ? 2 : *end != '\0');
    *end = '\0';
    reader->line_number++;
    replace_string(&reader->origin, xasprintf("%s:%d", reader->path, reader->line_number));

    /* Text pasted from a web page has no-break spaces. */
    for (char *space; (space = strstr(line, "\xc2\xa0"));)
        memset(space, ' ', 2);
    reader->remark = cut_comment(line);
    line = trim(line);
    return after_prefix(line, "export ") || after_prefix(line, "export\t")
               ? trim(line + strlen("export"))
               : line;
}

static char *read_header(struct reader *reader, const char *line) {
    if (!ends_with(line, "]"))
        return xstrdup("a section header must end with \"]\"");

    _cleanup_free_ char *inside = xstrndup(line + 1, strlen(line) - 2);
    char *label = trim(inside), *kind = strsep(&label, " \t");
    return reader->handlers->on_section(reader->handlers->userdata, kind,
                                        label ? unquote(trim(label)) : "", reader->origin);
}

static char *feed_line(char *buffer, int size, void *userdata) {
    struct reader *reader = userdata;

    if (reader->error || !*reader->rest)
        return NULL;
    const char *line = next_line(reader);

    if (*line == '[')
        reader->error = read_header(reader, line);
    copy_string(buffer, (size_t)size, *line == '[' ? "" : line);
    return buffer;
}

static int on_pair(void *userdata, const char *section, const char *key, const char *typed) {
    _cleanup_free_ char *value = xstrdup(typed);
    struct reader *reader = userdata;

    if ((*value == '"' || *value == '\'') && !strchr(value + 1, *value))
        reader->error = xasprintf("the quote in the value of \"%.80s\" is never closed", key);
    else
        reader->error = reader->handlers->on_value(reader->handlers->userdata, key, unquote(value),
                                                   reader->origin);
    if (!reader->error && reader->remark)
        reader->error = reader->handlers->on_remark(reader->handlers->userdata, key, reader->remark,
                                                    reader->origin);
    return !reader->error;
}

int ini_read(const char *path, const struct ini_handlers *handlers, char **ret_error) {
    _cleanup_text_ struct text raw = {0}, content = {0};

    /* The usual way to ask for no config, or to mask a drop-in. */
    _cleanup_free_ char *target = realpath(path, NULL);
    if (streq_ptr(target, "/dev/null"))
        return 0;

    int r = file_read(path, FILE_MAX_BYTES, &raw, NULL);
    if (r < 0) {
        *ret_error = r == -EFBIG
                         ? xasprintf("%s: larger than the limit of %s", path, BYTES(FILE_MAX_BYTES))
                         : xasprintf("%s: %s", path, error_text(r));
        return r;
    }
    decode_text(raw.data, raw.length, &content);
    if (strlen(content.data) != content.length) {
        *ret_error = xasprintf("%s: holds NUL bytes; save it as UTF-8 text", path);
        return -EINVAL;
    }

    /* By default, it would cut long lines, join indented ones and cut values at a semicolon. */
    ini_use_stack = ini_allow_realloc = ini_allow_multiline = ini_allow_inline_comments = false;
    ini_max_line = ini_initial_alloc = (int)content.length + 3;

    struct reader reader = {.handlers = handlers, .path = path, .rest = content.data};
    int bad_line = ini_parse_stream(feed_line, &reader, on_pair, &reader);
    bool bad_syntax = bad_line != 0 && (!reader.error || bad_line < reader.line_number);

    if (bad_syntax)
        *ret_error = xasprintf("%s:%d: expected \"key = value\" or \"[section]\"", path, bad_line);
    else if (reader.error)
        *ret_error = xasprintf("%s: %s", reader.origin, reader.error);
    r = bad_syntax || reader.error ? -EINVAL : 0;
    free(reader.error);
    free(reader.origin);
    return r;
}
