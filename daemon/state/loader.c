#include "daemon/state/loader.h"

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "node/pass.h"

#define READ_TIMEOUT_USEC (10 * USEC_PER_SEC)

struct loader {
    struct node *node;
    struct store *last_good;
    const char *path;
    char *problem;
    void (*on_loaded)(void *userdata);
    void *userdata;

    json_t *good;
    struct task *task;
    uint64_t wanted_usec, started_usec, served_usec;
};

/* Shared with the child. */
struct reading {
    char error[2048];
    char config[8 * MIB];
};

int loader_read_first(const char *path, const char *state_folder, struct config **ret,
                      char **ret_problem) {
    _cleanup_free_ char *good_path = xasprintf("%s/" LAST_GOOD_CONFIG_FILE, state_folder),
                        *error = NULL, *second_error = NULL;
    _cleanup_json_ json_t *good = NULL;
    int r = config_load(path, ret, &error);

    if (r >= 0)
        return 0;
    if (state_read(good_path, &good) >= 0 && streq(json_get_string(good, "path"), path ?: ""))
        r = config_restore(json_object_get(good, "config"), ret, &second_error);
    *ret_problem =
        r < 0 ? TAKE_PTR(error) : xasprintf("%s; the last good settings are used", error);
    log_error("%s", *ret_problem);
    return r;
}

/* At once, since `retire` changes the settings in force. */
static void note_good(struct loader *loader) {
    const struct config *config = loader->node->config;

    FOR_EACH(notice, config->notices, config->n_notices)
        log_warning("%s", *notice);
    json_decref(loader->good);
    loader->good = must(json_pack("{so so}", "path", json_text(loader->path ?: ""), "config",
                                  config_save(config, true)));
}

struct loader *loader_new(struct node *node, struct store *last_good, const char *path,
                          char *problem, void (*on_loaded)(void *userdata), void *userdata) {
    struct loader *loader = xcalloc(1, sizeof(*loader));

    *loader = (struct loader){node, last_good, path, problem, on_loaded, userdata};
    note_good(loader);
    return loader;
}

void loader_free(struct loader *loader) {
    if (!loader)
        return;
    task_abandon(loader->task);
    json_decref(loader->good);
    free(loader->problem);
    free(loader);
}

static int read_config(void *shared, void *userdata) {
    const struct loader *loader = userdata;
    struct reading *reading = shared;
    struct config *config;
    char *error = NULL;
    int r = config_load(loader->path, &config, &error);

    if (r < 0) {
        COPY_STRING(reading->error, error);
        return r;
    }
    return json_dumpb(config_save(config, true), reading->config, sizeof(reading->config) - 1,
                      JSON_COMPACT) < sizeof(reading->config)
               ? 0
               : -EFBIG;
}

static void on_read(void *shared, int result, void *userdata) {
    struct loader *loader = userdata;
    const struct reading *reading = shared;
    _cleanup_json_ json_t *saved = result == 0 ? must(json_loads(reading->config, 0, NULL)) : NULL;
    _cleanup_free_ char *error = NULL;
    struct config *config;

    loader->served_usec = loader->started_usec;
    free(TAKE_PTR(loader->problem));
    node_wake(loader->node);
    if (result < 0)
        error = reading && *reading->error
                    ? xstrdup(reading->error)
                    : xasprintf("the config cannot be read: %s", error_text(result));
    if (result < 0 || config_restore(saved, &config, &error) < 0) {
        loader->problem = xasprintf("%s; the old settings stay", error);
        log_error("%s", loader->problem);
        return;
    }
    node_set_config(loader->node, config);
    note_good(loader);
    loader->on_loaded(loader->userdata);
    log_info("the configuration was reloaded");
}

bool loader_reload(struct loader *loader, uint64_t since_usec) {
    loader->wanted_usec = MAX(loader->wanted_usec, since_usec);
    /* The problem already says why. */
    if (loader->task && task_is_late(loader->task))
        return true;
    return loader->served_usec >= since_usec;
}

void loader_update(struct loader *loader) {
    store_update(loader->last_good, json_incref(loader->good));
    if (loader->task || loader->served_usec >= loader->wanted_usec)
        return;
    loader->started_usec = now_usec();
    task_start(loader->node->event,
               &(struct task_spec){.shared_size = sizeof(struct reading),
                                   .timeout_usec = READ_TIMEOUT_USEC,
                                   .run = read_config,
                                   .on_done = on_read,
                                   .userdata = loader},
               &loader->task);
}

const char *loader_problem(const struct loader *loader) {
    return loader->problem;
}
