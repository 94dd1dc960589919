#include "config/config.h"

#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"
#include "config/list.h"
#include "config/loader.h"

#define NAME_PUNCTUATION "-_."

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

char *loader_take_header(struct loader *loader, const char *kind, const char *label,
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

char *loader_take_value(struct loader *loader, const char *key, const char *value,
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
char *loader_take_remark(struct loader *loader, const char *key, const char *remark,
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

char *config_complete(struct config *config) {
    settings_init(&config->settings);
    section_apply(&config->node, &config->settings);
    list_secrets(config, &config->node);
    FOR_EACH(section, config->runners, config->n_runners)
        list_secrets(config, section);

    char *error = check_runners(config) ?: check_sites(config);
    return error ?: check_webhook(config);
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
