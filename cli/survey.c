#include "cli/survey.h"

#include "common/file.h"
#include "common/task.h"
#include "hook/published.h"
#include "node/gpu-use/sites.h"
#include "node/pass.h"
#include "node/saved.h"
#include "node/storage/state.h"
#include "node/world/samples.h"

/* Ends the wait for a failure that will not settle, such as VRAM whose use keeps falling. */
#define CONFIRM_LIMIT_USEC (15 * USEC_PER_SEC)

static int parse_only(const char *list, const struct config *config, struct survey *survey,
                      uint64_t *ret) {
    _cleanup_free_ char *copy = xstrdup(list);

    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        name = trim(name);
        if (streq(name, SITE_CHECK_PREFIX "*"))
            name[strlen("site")] = '\0';
        if (after_prefix(name, SITE_CHECK_PREFIX) && !site_exists(config, name))
            return complain(EXIT_USAGE, "--only: %s is not configured", name);
        if (after_prefix(name, SITE_CHECK_PREFIX))
            *ARRAY_APPEND(survey->sites, survey->n_sites) = xstrdup(name);

        _cleanup_free_ char *family =
            xasprintf("%.*s.", (int)(strlen(name) - (ends_with(name, ".*") ? 2 : 0)), name);
        uint64_t matches = 0;
        for (enum check_id id = 0; id < CHECK_COUNT; id++)
            if (check_find(name) == (int)id || after_prefix(check_name(id), family))
                matches |= BIT(id);
        if (!matches) {
            _cleanup_free_ char *suggestion = check_suggest(name);
            return complain(EXIT_USAGE, "--only: %s", suggestion);
        }
        *ret |= matches;
    }
    return 0;
}

static int find_folder(const char *what, const char *path, char **ret) {
    _cleanup_free_ char *real = realpath(path, NULL);
    struct stat status;

    if (!real || stat(real, &status) < 0)
        return complain(EXIT_USAGE, "%s %s: %s", what, path, strerror(errno));
    if (!S_ISDIR(status.st_mode) || strlen(real) >= PATH_SIZE)
        return complain(EXIT_USAGE, "%s %s: %s", what, path,
                        strerror(S_ISDIR(status.st_mode) ? ENAMETOOLONG : ENOTDIR));
    *ret = TAKE_PTR(real);
    return 0;
}

bool looks_like_runner(const char *folder) {
    _cleanup_free_ char *listener = xasprintf("%s/bin/" LISTENER_NAME, folder),
                        *registration = xasprintf("%s/.runner", folder);

    return access(listener, F_OK) == 0 || access(registration, F_OK) == 0;
}

/* Asks for the second samples that findings need, which a daemon would get from its next round.
 * Returns whether any is awaited. */
static bool look_again(struct node *node) {
    const struct findings *findings = node_findings(node);
    bool is_awaited = false;

    FOR_EACH(finding, findings->items, findings->count)
        if (finding->second_look_usec) {
            node_recheck(node, finding, finding->sampled_usec + finding->second_look_usec);
            is_awaited = true;
        }
    return is_awaited;
}

static void on_pass(void *userdata) {
    struct survey *survey = userdata;
    struct node *node = survey->node;
    const struct standing *standing = node_standing(node, NULL);

    if (!node_measure(node, NULL, DEPTH_FULL, 0) ||
        !node_measure(node, NULL, DEPTH_BACKGROUND, 0) || sites_are_busy(node))
        return;
    survey->measured_usec = survey->measured_usec ?: node_now(node).usec;
    survey->done = !(look_again(node) || standing->in_doubt || standing->awaits_test) ||
                   node_now(node).usec >= survey->measured_usec + CONFIRM_LIMIT_USEC;
    node_wake_at(node, survey->measured_usec + CONFIRM_LIMIT_USEC);
}

/* Loads what the daemon remembers of the hardware, so that a GPU which has gone is missed. */
static void load_memory(const struct arguments *arguments, const struct survey *survey) {
    _cleanup_free_ char *path = xasprintf("%s/" STATE_FILE, survey->state_dir);
    _cleanup_json_ json_t *state = NULL;
    char boot_id[BOOT_ID_SIZE];

    if (state_read(path, &state) == -EACCES)
        state = published_read(arguments->socket_path);
    boot_id_read(boot_id);
    node_load_hardware(survey->node, state, streq(json_get_string(state, "boot_id"), boot_id));
}

int survey_run(const struct arguments *arguments, struct survey *survey) {
    /* What the daemon remembers of this machine says nothing about a sysroot. */
    survey->state_dir = arguments->state_dir;
    if (!survey->state_dir && !arguments->sysroot)
        survey->state_dir = DEFAULT_STATE_DIR;

    struct node_options options = {.sysroot = arguments->sysroot,
                                   .state_dir = survey->state_dir,
                                   .on_pass = survey->on_pass ?: on_pass,
                                   .is_saved = survey->is_saved,
                                   .userdata = survey};
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_free_ char *sysroot = NULL;
    int status = survey->needs_whole_config ? load_config(arguments->config_path, &config)
                                            : load_visible_config(arguments, &config);

    if (status == 0 && arguments->only)
        status = parse_only(arguments->only, config, survey, &options.only_checks);
    if (status == 0 && arguments->sysroot)
        status = find_folder("--sysroot", arguments->sysroot, &sysroot);
    FOR_EACH(runner, arguments->runners, arguments->n_runners)
        if (after_prefix(*runner, CONTAINER_PREFIX))
            *ARRAY_APPEND(survey->directories, survey->n_directories) = xstrdup(*runner);
        else if (status == 0)
            status = find_folder("runner folder", *runner,
                                 ARRAY_APPEND(survey->directories, survey->n_directories));
    if (status != 0)
        return status;
    options.directories = survey->directories;
    options.n_directories = survey->n_directories;
    options.only_sites = survey->sites;
    options.n_only_sites = survey->n_sites;
    options.recording_path = survey->recording_path;
    options.kernel_transcript = survey->recording_path ? &survey->kernel_transcript : NULL;

    int r = task_event_new(&survey->event);
    if (r >= 0)
        r = node_new(survey->event, TAKE_PTR(config), &options, &survey->node);
    /* A capture is replayed without the daemon's memory, so it is measured without it too. */
    if (r >= 0 && survey->state_dir && !survey->recording_path)
        load_memory(arguments, survey);
    while (r >= 0 && !survey->done)
        r = sd_event_run(survey->event, USEC_NEVER);
    return r < 0 ? complain(EXIT_UNKNOWN, "cannot measure: %s", error_text(r)) : 0;
}

void survey_done(struct survey *survey) {
    node_free(survey->node);
    text_done(&survey->kernel_transcript);
    sd_event_unref(survey->event);
    FOR_EACH(directory, survey->directories, survey->n_directories)
        free(*directory);
    FOR_EACH(site, survey->sites, survey->n_sites)
        free(*site);
    free(survey->directories);
    free(survey->sites);
}
