#include "daemon/state/loader.h"

#include "common/fields.h"
#include "common/file.h"
#include "common/inquiry.h"
#include "common/log.h"
#include "node/pass.h"

#define READ_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define CONFIG_MAX_BYTES (8 * MIB)
#define ERROR_SIZE 2048

/* The content of LAST_GOOD_CONFIG_FILE. */
struct good_config {
    char *path; /* as given on the command line; empty for the default */
    json_t *config;
};

static const struct field good_config_fields[] = {
    FIELD(struct good_config, "path", path),
    FIELD(struct good_config, "config", config),
    {0},
};

struct loader {
    struct node *node;
    struct store *last_good;
    const char *path;
    char *problem;
    void (*on_loaded)(void *userdata);
    void *userdata;

    json_t *good;
    struct inquiry inquiry;
    uint64_t wanted_usec;  /* a reading must begin at or after this time */
    uint64_t started_usec; /* when the latest reading began */
    uint64_t served_usec;  /* when the latest finished reading began */
};

static int restore_last_good(const char *path, const char *state_folder, struct config **ret) {
    _cleanup_free_ char *good_path = xasprintf("%s/" LAST_GOOD_CONFIG_FILE, state_folder),
                        *error = NULL;
    _cleanup_json_ json_t *saved = NULL;
    struct good_config good = {0};

    if (state_read(good_path, &saved) < 0)
        return -ENOENT;
    fields_read(good_config_fields, &good, saved);
    int r = streq(good.path ?: "", path ?: "") ? config_restore(good.config, ret, &error) : -ENOENT;
    fields_release(good_config_fields, &good);
    return r;
}

int loader_read_first(const char *path, const char *state_folder, struct config **ret,
                      char **ret_problem) {
    _cleanup_free_ char *error = NULL;
    int r = config_load(path, ret, &error);

    if (r >= 0)
        return 0;
    if (restore_last_good(path, state_folder, ret) >= 0)
        r = 0;
    *ret_problem =
        r < 0 ? TAKE_PTR(error) : xasprintf("%s; the last good settings are used", error);
    log_error("%s", *ret_problem);
    return r;
}

/* The config is copied as soon as it is loaded, because `retire` changes the settings in force. */
static void note_good(struct loader *loader) {
    const struct config *config = node_config(loader->node);
    struct good_config good = {.path = xstrdup(loader->path ?: ""),
                               .config = config_save(config, true)};

    FOR_EACH(notice, config->notices, config->n_notices)
        log_warning("%s", *notice);
    json_decref(loader->good);
    loader->good = fields_write(good_config_fields, &good);
    fields_release(good_config_fields, &good);
}

struct loader *loader_new(struct node *node, struct store *last_good, const char *path,
                          char *problem, void (*on_loaded)(void *userdata), void *userdata) {
    struct loader *loader = xcalloc(1, sizeof(*loader));

    *loader = (struct loader){.node = node,
                              .last_good = last_good,
                              .path = path,
                              .problem = problem,
                              .on_loaded = on_loaded,
                              .userdata = userdata};
    note_good(loader);
    return loader;
}

void loader_free(struct loader *loader) {
    if (!loader)
        return;
    inquiry_done(&loader->inquiry);
    json_decref(loader->good);
    free(loader->problem);
    free(loader);
}

/* The child's notes say what is wrong with the config. */
static int read_config(const void *path, void *notes, json_t **ret) {
    struct config *config;
    char *error = NULL;
    int r = config_load(path, &config, &error);

    if (r < 0) {
        copy_string(notes, ERROR_SIZE, error);
        return r;
    }
    *ret = config_save(config, true);
    return 0;
}

static void on_read(struct answer *answer, const void *notes, void *userdata) {
    struct loader *loader = userdata;
    _cleanup_json_ json_t *saved = answer->text ? must(json_loads(answer->text, 0, NULL)) : NULL;
    _cleanup_free_ char *error = NULL;
    struct config *config;

    loader->served_usec = loader->started_usec;
    free(TAKE_PTR(loader->problem));
    node_wake(loader->node);
    if (!saved)
        error = is_empty(notes)
                    ? xasprintf("the config cannot be read: %s", error_text(answer->result))
                    : xstrdup(notes);
    if (!saved || config_restore(saved, &config, &error) < 0) {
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
    /* No reading can begin behind a stuck one, and loader_problem() already reports that. */
    return inquiry_is_stuck(&loader->inquiry) || loader->served_usec >= since_usec;
}

void loader_update(struct loader *loader) {
    store_update(loader->last_good, json_incref(loader->good));
    if (inquiry_is_busy(&loader->inquiry) || loader->served_usec >= loader->wanted_usec)
        return;
    loader->started_usec = now_usec();
    inquiry_start(&loader->inquiry, node_event(loader->node),
                  &(struct inquiry_spec){.timeout_usec = READ_TIMEOUT_USEC,
                                         .text_max_bytes = CONFIG_MAX_BYTES,
                                         .notes_size = ERROR_SIZE,
                                         .run = read_config,
                                         .question = loader->path,
                                         .on_done = on_read,
                                         .userdata = loader},
                  NULL);
}

const char *loader_problem(const struct loader *loader) {
    return loader->problem;
}
