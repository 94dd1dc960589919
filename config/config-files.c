/* Reads the config's file and its drop-ins, as people type and save them. */
#include <fnmatch.h>
#include <ini.h>

#include "common/decode.h"
#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "config/loader.h"

#define FILE_MAX_BYTES MIB

/* inih parses the file. This reader stands in front of it, because inih silently cuts a section's
 * name at 49 bytes, skips an empty section, and takes a comment character in quotes for a comment.
 */
struct reader {
    struct loader loader;
    const char *path;
    char *rest; /* the lines that are not yet read */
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
    return loader_take_header(&reader->loader, kind, label ? unquote(trim(label)) : "",
                              reader->origin);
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
        reader->error = loader_take_value(&reader->loader, key, unquote(value), reader->origin);
    if (!reader->error && reader->remark)
        reader->error = loader_take_remark(&reader->loader, key, reader->remark, reader->origin);
    return !reader->error;
}

static int load_file(struct config *config, const char *path, char **ret_error) {
    _cleanup_text_ struct text raw = {0}, content = {0};

    /* /dev/null is the usual way to ask for no config, or to mask a drop-in. */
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

    /* By default, inih would cut long lines, join indented ones and cut values at a semicolon. */
    ini_use_stack = ini_allow_realloc = ini_allow_multiline = ini_allow_inline_comments = false;
    ini_max_line = ini_initial_alloc = (int)content.length + 3;

    struct reader reader = {
        .loader = {.config = config, .section = &config->node}, .path = path, .rest = content.data};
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

/* Filters out the files that editors and package managers leave, and the links by which Kubernetes
 * mounts a folder. Skipping those deserves no notice. */
static int is_no_byproduct(const struct dirent *entry) {
    static const char *const patterns[] = {".",        "..*",     "*~",    "#*#",
                                           ".#*",      ".*.sw?",  "*.bak", "*.save",
                                           "*.dpkg-*", "*.ucf-*", "*.rpm*"};

    FOR_EACH(pattern, patterns, ELEMENTSOF(patterns))
        if (fnmatch(*pattern, entry->d_name, 0) == 0 &&
            (*entry->d_name == '.' || !ends_with(entry->d_name, ".conf")))
            return false;
    return true;
}

static int load_drop_ins(struct config *config, const char *folder, char **ret_error) {
    _cleanup_free_ struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_no_byproduct, alphasort), r = 0;

    if (count < 0 && errno != ENOENT) {
        r = negative_errno();
        *ret_error = xasprintf("%s: %s", folder, error_text(r));
    }
    for (int i = 0; i < count; i++) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entries[i]->d_name);
        if (*entries[i]->d_name == '.' || !ends_with(path, ".conf"))
            *ARRAY_APPEND(config->notices, config->n_notices) = xasprintf(
                "%s is not read: a name must end in .conf, and not start with a dot", path);
        else if (r >= 0)
            r = load_file(config, path, ret_error);
        free(entries[i]);
    }
    return r;
}

char *config_drop_in_folder(const char *path) {
    _cleanup_free_ char *folder = path_dirname(path ? path : DEFAULT_CONFIG_PATH);

    return xasprintf("%s/conf.d", folder);
}

int config_load(const char *path, struct config **ret, char **ret_error) {
    _cleanup_(config_freep) struct config *config = xcalloc(1, sizeof(*config));
    _cleanup_free_ char *drop_ins = config_drop_in_folder(path);
    int r = 0;

    if (path || access(DEFAULT_CONFIG_PATH, F_OK) == 0 || errno != ENOENT)
        r = load_file(config, path ? path : DEFAULT_CONFIG_PATH, ret_error);
    if (r >= 0)
        r = load_drop_ins(config, drop_ins, ret_error);
    if (r < 0)
        return r;

    *ret_error = config_complete(config);
    if (*ret_error)
        return -EINVAL;
    *ret = TAKE_PTR(config);
    return 0;
}
