#include "config/config.h"

#include <fnmatch.h>
#include <ini.h>

#include "common/decode.h"
#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "common/string-list.h"
#include "config/list.h"

/* Where the reading of a file, or of a saved config, has got to. The functions that take a loader
 * return NULL, or an allocated message that stops the reading. Their `origin` is FILE:LINE. */
struct loader {
    struct config *config;
    char kind[NAME_SIZE]; /* the first word of the current header; empty before any */
    struct section *section;
    bool is_restoring; /* the lists in a saved config have been added up already */
};

#define NAME_PUNCTUATION "-_."
#define FILE_MAX_BYTES MIB

bool runner_name_is_valid(const char *name) {
    return is_made_of(name, NAME_PUNCTUATION) && *name && *name != '-' && strlen(name) < NAME_SIZE;
}

void runner_name_make_valid(char *name) {
    for (char *letter = name; *letter; letter++)
        if (!is_made_of((char[]){*letter, '\0'}, NAME_PUNCTUATION) ||
            (letter == name && *letter == '-'))
            *letter = '_';
}

static char *open_labelled(struct loader *loader, struct section **sections, size_t *count,
                           size_t max, const char *label, const char *origin) {
    FOR_EACH(section, *sections, *count)
        if (streq(section->label, label)) {
            loader->section = section;
            return NULL;
        }
    if (*count == max)
        return xasprintf("more than %zu [%s] sections", max, loader->kind);
    loader->section = ARRAY_APPEND(*sections, *count);
    loader->section->label = xstrdup(label);
    loader->section->origin = xstrdup(origin);
    return NULL;
}

static char *open_site(struct loader *loader, const char *label, const char *origin) {
    _cleanup_free_ char *name = xstrdup(label);

    make_lower(name);
    if (!runner_name_is_valid(name))
        return xasprintf("a site check needs a name of up to %d letters, digits, dots, dashes and "
                         "underscores, as in [site dns]",
                         NAME_SIZE - 1);
    return open_labelled(loader, &loader->config->sites, &loader->config->n_sites, SITES_MAX, name,
                         origin);
}

static char *on_section(struct loader *loader, const char *kind, const char *label,
                        const char *origin) {
    struct config *config = loader->config;
    struct nearest nearest = {.word = kind};

    FOR_EACH(setting, setting_table, setting_count)
        nearest_offer(&nearest, setting->section);
    if (!*nearest.best)
        return xasprintf("unknown section [%.80s]; `runner-health config --sample` lists them",
                         kind);
    if (nearest.distance > 0)
        return xasprintf("unknown section [%.80s]; did you mean [%s]?", kind, nearest.best);
    COPY_STRING(loader->kind, nearest.best);
    loader->section = &config->node;

    if (streq(loader->kind, "runner")) {
        if (!runner_name_is_valid(label))
            return xasprintf("a runner needs a name of up to %d letters, digits, dots, dashes and "
                             "underscores, as in [runner mi300-a]",
                             NAME_SIZE - 1);
        return open_labelled(loader, &config->runners, &config->n_runners, CONFIGURED_RUNNERS_MAX,
                             label, origin);
    }
    if (streq(loader->kind, "site"))
        return open_site(loader, label, origin);
    if (!*label)
        return NULL;
    if (!streq(loader->kind, "disk"))
        return xasprintf("[%s] takes no name", loader->kind);

    /* A disk's path follows the rules of a runner's folder. */
    _cleanup_free_ char *error = NULL;
    struct settings scratch;
    if (setting_assign(setting_find("runner", "directory"), label, &scratch, &error) < 0)
        return xasprintf("a disk needs an absolute path of up to %d bytes, as in [disk /data]",
                         PATH_SIZE - 1);
    return open_labelled(loader, &config->disks, &config->n_disks, LISTED_DISKS_MAX,
                         scratch.runner.directory, origin);
}

/* Returns NAME if the key is "site.NAME" under [checks] or its flat spelling, and otherwise NULL.
 */
static const char *site_in_key(const struct loader *loader, const char *key) {
    const char *prefix = streq(loader->kind, "checks") &&
                                 strncasecmp(key, SETTING_PREFIX, strlen(SETTING_PREFIX)) != 0
                             ? SITE_CHECK_PREFIX
                             : SETTING_PREFIX "CHECKS_SITE_";

    return strncasecmp(key, prefix, strlen(prefix)) == 0 ? key + strlen(prefix) : NULL;
}

static bool is_from_same_file(const char *origin, const char *other) {
    size_t length = (size_t)(strrchr(origin, ':') - origin) + 1;

    return strncmp(origin, other, length) == 0;
}

static char *assign(struct loader *loader, const struct setting *setting, const char *typed,
                    const char *origin) {
    const struct assignment *earlier = section_find(loader->section, setting);
    struct config *config = loader->config;
    _cleanup_free_ char *value = xstrdup(typed);
    struct settings scratch;
    char *error = NULL;

    if (setting_assign(setting, value, &scratch, &error) < 0)
        return error;
    const char *list = (const char *)&scratch + setting->offset;

    /* A list is kept in its normal form, so that `runner-health config` shows how it was read. */
    if (setting_is_list(setting))
        replace_string(&value, xstrdup(list));
    if (earlier && setting->adds_up && *list && !loader->is_restoring) {
        _cleanup_free_ char *added = xstrdup(list);

        setting_assign(setting, earlier->value, &scratch, &error);
        replace_string(&value, xasprintf("%s%s%s", list, *list ? "," : "", added));
        if (setting_assign(setting, value, &scratch, &error) < 0)
            return error;
    } else if (earlier && setting_is_list(setting) && *list && *earlier->value &&
               is_from_same_file(origin, earlier->origin)) {
        *ARRAY_APPEND(config->notices, config->n_notices) =
            xasprintf("%s: this line replaces %s and does not add to it; a list goes on one line",
                      origin, earlier->origin);
    }
    *ARRAY_APPEND(loader->section->assignments, loader->section->n_assignments) =
        (struct assignment){
            .setting = setting, .value = TAKE_PTR(value), .origin = xstrdup(origin)};
    return NULL;
}

/* The mode of a site check is kept in that check's section, wherever it was written. */
static char *on_site_mode(struct config *config, const char *name, const char *value,
                          const char *origin) {
    struct loader loader = {.config = config, .kind = "site"};

    return open_site(&loader, name, origin)
               ?: assign(&loader, setting_find("checks", "site"), value, origin);
}

static char *check_placement(const struct loader *loader, const struct setting *setting) {
    bool in_runner = streq(loader->kind, "runner");

    if (in_runner && setting->reach == REACH_NODE)
        return xasprintf("[%s] %s is for the whole node; move it out of [runner %s]",
                         setting->section, setting->key, loader->section->label);
    if ((streq(setting->section, "runner") || streq(setting->section, "site")) &&
        !streq(setting->section, loader->kind))
        return xasprintf("%s belongs under [%s NAME]", setting->key, setting->section);
    if (!in_runner && loader->section->label && !streq(setting->section, loader->kind) &&
        setting != setting_find("checks", loader->kind))
        return xasprintf("[%s] %s does not belong under [%s %s]", setting->section, setting->key,
                         loader->kind, loader->section->label);
    return NULL;
}

static char *on_value(struct loader *loader, const char *key, const char *value,
                      const char *origin) {
    const struct setting *setting = setting_find(loader->kind, key) ?: setting_find_flat(key);

    if (!setting && site_in_key(loader, key))
        return on_site_mode(loader->config, site_in_key(loader, key), value, origin);
    if (!setting && strcasecmp(key, SOCKET_VARIABLE) == 0)
        return xstrdup(
            SOCKET_VARIABLE
            " belongs in a runner's .env or in the environment; the daemon takes --socket");
    if (!setting) {
        _cleanup_free_ char *suggestion = setting_suggest(loader->kind, key);
        if (!*loader->kind)
            return xasprintf("unknown key \"%.80s\" before any section; %s", key, suggestion);
        return xasprintf("unknown key \"%.80s\" in [%s]; %s", key, loader->kind, suggestion);
    }

    return check_placement(loader, setting) ?: assign(loader, setting, value, origin);
}

/* Handles a comment that follows a value after a semicolon. In a list, "a ; b" may be meant as two
 * items. A list of things to keep takes it so, since a stray space must not lose a protection. */
static char *on_remark(struct loader *loader, const char *key, const char *remark,
                       const char *origin) {
    const struct setting *setting = setting_find(loader->kind, key) ?: setting_find_flat(key);
    _cleanup_free_ char *error = NULL, *items = NULL;
    struct settings scratch;

    if (!setting || !setting_is_list(setting) || list_normalise(remark, false, &items) < 0 ||
        !*items || strchr(items, ' ') || setting_assign(setting, remark, &scratch, &error) < 0)
        return NULL;
    *ARRAY_APPEND(loader->config->notices, loader->config->n_notices) = xasprintf(
        "%s: \"; %.80s\" is taken as %s; start a comment with \"#\", and an item with a comma",
        origin, remark, setting->adds_up ? "more of the list" : "a comment");
    return setting->adds_up ? assign(loader, setting, remark, origin) : NULL;
}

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
    return on_section(&reader->loader, kind, label ? unquote(trim(label)) : "", reader->origin);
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
        reader->error = on_value(&reader->loader, key, unquote(value), reader->origin);
    if (!reader->error && reader->remark)
        reader->error = on_remark(&reader->loader, key, reader->remark, reader->origin);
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

static char *check_runners(const struct config *config) {
    _cleanup_free_ char(*directories)[PATH_SIZE] = xcalloc(config->n_runners, PATH_SIZE);

    for (size_t i = 0; i < config->n_runners; i++) {
        const struct section *runner = &config->runners[i];
        struct settings settings = config->settings;

        section_apply(runner, &settings);
        if (!*settings.runner.directory == !*settings.runner.container)
            return xasprintf("%s: [runner %s] needs a directory or a container%s", runner->origin,
                             runner->label, *settings.runner.container ? ", not both" : "");
        if (*settings.runner.unit && *settings.runner.user_unit)
            return xasprintf("%s: [runner %s] has both a unit and a user_unit", runner->origin,
                             runner->label);
        COPY_STRING(directories[i], runner_settings_home(&settings));
        for (size_t j = 0; j < i; j++)
            if (streq(directories[i], directories[j]))
                return xasprintf("%s: [runner %s] has the same %s as [runner %s]", runner->origin,
                                 runner->label,
                                 *settings.runner.container ? "container" : "directory",
                                 config->runners[j].label);
    }
    return NULL;
}

static char *check_sites(struct config *config) {
    FOR_EACH(site, config->sites, config->n_sites) {
        const struct assignment *command = section_find(site, setting_find("site", "command"));
        bool has_only_mode = site->n_assignments > 0;

        FOR_EACH(assignment, site->assignments, site->n_assignments)
            has_only_mode &= streq(assignment->setting->section, "checks");
        if (has_only_mode)
            *ARRAY_APPEND(config->notices, config->n_notices) = xasprintf(
                "%s: there is no [site %s], so this has no effect", site->origin, site->label);
        else if (!command || !*command->value)
            return xasprintf("%s: [site %s] needs a command", site->origin, site->label);
    }
    return NULL;
}

static void add_secret(struct config *config, const struct setting *setting, char *path) {
    FOR_EACH(known, config->secrets, config->n_secrets)
        if (streq(known->path, path)) {
            free(path);
            return;
        }
    *ARRAY_APPEND(config->secrets, config->n_secrets) =
        (struct secret){.path = path, .setting = setting};
}

static void list_secrets(struct config *config, const struct section *section) {
    FOR_EACH(line, section->assignments, section->n_assignments) {
        const struct setting *setting = line->setting;

        if (!*line->value)
            continue;
        if (setting->secret == SECRET_IN_FILE && line == section_find(section, setting))
            add_secret(config, setting, xstrdup(line->value));
        else if (setting->secret == SECRET_VALUE ||
                 (setting->secret == SECRET_LOGIN && url_has_login(line->value)))
            add_secret(config, setting,
                       xstrndup(line->origin, (size_t)(strrchr(line->origin, ':') - line->origin)));
    }
}

static char *check_webhook(const struct config *config) {
    if (!*config->settings.webhook.url || !*config->settings.webhook.url_file)
        return NULL;
    return xasprintf("%s: [webhook] has both a url and a url_file",
                     section_find(&config->node, setting_find("webhook", "url_file"))->origin);
}

/* Works out the node's settings, and makes the checks that need every line to have been read. */
static char *complete(struct config *config) {
    settings_init(&config->settings);
    section_apply(&config->node, &config->settings);
    list_secrets(config, &config->node);
    FOR_EACH(section, config->runners, config->n_runners)
        list_secrets(config, section);

    char *error = check_runners(config) ?: check_sites(config);
    return error ?: check_webhook(config);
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

    *ret_error = complete(config);
    if (*ret_error)
        return -EINVAL;
    *ret = TAKE_PTR(config);
    return 0;
}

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
    char *error = on_section(loader, saved->kind ?: "", saved->label ?: "", no_origin);

    FOR_EACH(line, saved->lines, saved->n_lines)
        if (!error)
            error = on_value(loader, line->name ?: "", line->value ?: "",
                             line->origin && strchr(line->origin, ':') ? line->origin : no_origin);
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
    *ret_error = error ?: complete(config);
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

void section_apply(const struct section *section, struct settings *settings) {
    FOR_EACH(assignment, section->assignments, section->n_assignments) {
        _cleanup_free_ char *error = NULL;

        setting_assign(assignment->setting, assignment->value, settings, &error);
    }
}

const struct assignment *section_find(const struct section *section,
                                      const struct setting *setting) {
    for (size_t i = section->n_assignments; i-- > 0;)
        if (section->assignments[i].setting == setting)
            return &section->assignments[i];
    return NULL;
}

static void section_done(struct section *section) {
    FOR_EACH(assignment, section->assignments, section->n_assignments) {
        free(assignment->value);
        free(assignment->origin);
    }
    free(section->assignments);
    free(section->label);
    free(section->origin);
}

void config_free(struct config *config) {
    if (!config)
        return;
    section_done(&config->node);
    FOR_EACH(section, config->runners, config->n_runners)
        section_done(section);
    FOR_EACH(section, config->disks, config->n_disks)
        section_done(section);
    FOR_EACH(section, config->sites, config->n_sites)
        section_done(section);
    FOR_EACH(notice, config->notices, config->n_notices)
        free(*notice);
    FOR_EACH(secret, config->secrets, config->n_secrets)
        free(secret->path);
    free(config->secrets);
    free(config->runners);
    free(config->disks);
    free(config->sites);
    free(config->notices);
    free(config);
}
