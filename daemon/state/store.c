#include "daemon/state/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/product.h"

#define SAVE_TIMEOUT_USEC (5 * USEC_PER_SEC)
#define RETRY_USEC (2 * USEC_PER_SEC)

static void add_copy(struct store *store, char *path) {
    store->copies[store->n_copies++] = (struct copy){store, path_dirname(path), path};
}

void store_init(struct store *store, const char *folder) {
    *store = (struct store){.lock_fd = -1, .mode = 0600};
    add_copy(store, xasprintf("%s/" STATE_FILE, folder ?: DEFAULT_STATE_DIR));
    if (!folder)
        add_copy(store, xstrdup(DEFAULT_RUNTIME_DIR "/" STATE_FILE));
}

void store_init_public(struct store *store, const struct store *of_state, const char *socket_path) {
    *store = (struct store){of_state->event, of_state->on_saved, of_state->userdata, .lock_fd = -1,
                            .mode = 0644};
    add_copy(store, xasprintf("%s/" PUBLIC_FILE, of_state->copies[0].folder));
    add_copy(store, xasprintf("%s" PUBLIC_SUFFIX, socket_path));
}

json_t *store_peek(const struct store *store) {
    json_t *newest = NULL;

    FOR_EACH(copy, store->copies, store->n_copies) {
        _cleanup_json_ json_t *state = NULL;

        if (state_read(copy->path, &state) < 0 ||
            (newest && json_get_u64(state, "serial") < json_get_u64(newest, "serial")))
            continue;
        json_decref(newest);
        newest = TAKE_PTR(state);
    }
    return newest;
}

static void set_aside_if_unreadable(struct store *store, const char *path) {
    _cleanup_json_ json_t *state = NULL;
    int r = state_read(path, &state);

    if (r >= 0 || r == -ENOENT || file_take_shortage() < 0)
        return;

    _cleanup_free_ char *aside =
        xasprintf("%s.unreadable-%" PRIu64, path, clock_usec(CLOCK_REALTIME) / USEC_PER_SEC);
    const char *cause = r == -EBADMSG           ? "it is damaged"
                        : r == -EPROTONOSUPPORT ? "a later version wrote it"
                                                : error_text(r);

    replace_string(
        &store->problem,
        xasprintf(
            "%s could not be read (%s), so its latches and holds may be lost; it is kept as %s",
            path, cause, rename(path, aside) < 0 ? path : aside));
    log_error("%s", store->problem);
}

int store_open(struct store *store, sd_event *event, void (*on_saved)(void *userdata),
               void *userdata, json_t **ret_state) {
    store->event = event;
    store->on_saved = on_saved;
    store->userdata = userdata;

    /* A folder that cannot be made shows when saving fails. */
    FOR_EACH(copy, store->copies, store->n_copies)
        make_directories(copy->folder, 0755);

    /* Anyone could lock a folder that they can read, and so keep us from starting. */
    _cleanup_free_ char *lock = xasprintf("%s/.lock", store->copies[store->n_copies - 1].folder);
    store->lock_fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX | LOCK_NB) < 0 &&
        errno == EWOULDBLOCK) {
        closep(&store->lock_fd);
        store->lock_fd = -1;
        return -EBUSY;
    }

    FOR_EACH(copy, store->copies, store->n_copies) {
        int r = state_close_folder(copy->folder);

        if (r < 0)
            log_warning("the files in %s cannot be made root's alone: %s", copy->folder,
                        error_text(r));
        set_aside_if_unreadable(store, copy->path);
    }
    *ret_state = store_peek(store);
    store->serial = json_get_u64(*ret_state, "serial");
    return file_take_shortage();
}

void store_done(struct store *store) {
    FOR_EACH(copy, store->copies, store->n_copies) {
        task_abandon(copy->task);
        free(copy->folder);
        free(copy->path);
    }
    json_decref(store->state);
    free(store->problem);
    closep(&store->lock_fd);
}

static int save(void *shared, void *userdata) {
    const struct copy *copy = userdata;
    _cleanup_json_ json_t *state = must(
        json_pack("{si sI}", "version", STATE_VERSION, "serial", (json_int_t)copy->store->serial));

    json_object_update(state, copy->store->state);
    int r = make_directories(copy->folder, 0755);
    return r < 0 ? r : state_write(copy->path, state, copy->store->mode);
}

static void note_result(struct copy *copy, int result) {
    if (result < 0 && copy->error == 0)
        log_error("cannot save the state in %s: %s", copy->folder, error_text(result));
    if (result == 0 && copy->error < 0)
        log_info("the state is saved in %s again", copy->folder);
    copy->error = result;
    copy->retry_usec = result < 0 ? now_usec() + RETRY_USEC : 0;
    copy->store->on_saved(copy->store->userdata);
}

static void on_late(struct task *task, void *userdata) {
    note_result(userdata, -ETIMEDOUT);
}

static void conclude(struct copy *copy, int result) {
    copy->task = NULL;
    if (result == 0)
        copy->saved_serial = copy->saving_serial;
    note_result(copy, result);
}

static void on_exited(struct task *task, int result, void *copy) {
    conclude(copy, result);
}

uint64_t store_update(struct store *store, json_t *state) {
    uint64_t wake_usec = USEC_NEVER;

    store->serial += !json_equal(state, store->state);
    json_decref(store->state);
    store->state = state;

    FOR_EACH(copy, store->copies, store->n_copies) {
        if (copy->task || copy->saved_serial == store->serial)
            continue;
        if (now_usec() < copy->retry_usec) {
            wake_usec = MIN(wake_usec, copy->retry_usec);
            continue;
        }
        copy->saving_serial = store->serial;

        int r = task_start(store->event,
                           &(struct task_spec){.timeout_usec = SAVE_TIMEOUT_USEC,
                                               .run = save,
                                               .on_late = on_late,
                                               .on_exit = on_exited,
                                               .userdata = copy},
                           &copy->task);
        /* A latch must outlive a lack of processes. The last folder is the one that no disk holds
         * up. */
        if (r < 0)
            conclude(copy, copy == &store->copies[store->n_copies - 1] ? save(NULL, copy) : r);
    }
    return wake_usec;
}

bool store_is_settled(const struct store *store) {
    bool all_failing = true;

    FOR_EACH(copy, store->copies, store->n_copies) {
        if (copy->saved_serial == store->serial)
            return true;
        all_failing &= copy->error < 0;
    }
    return all_failing;
}

bool store_is_durable(const struct store *store) {
    return store->copies[0].saved_serial == store->serial;
}

bool store_is_idle(const struct store *store) {
    FOR_EACH(copy, store->copies, store->n_copies)
        if (copy->saved_serial != store->serial && copy->error == 0)
            return false;
    return true;
}

void store_add_problems(const struct store *store, json_t *problems) {
    if (store->problem)
        json_array_append_new(problems, json_text(store->problem));
    FOR_EACH(copy, store->copies, store->n_copies)
        if (copy->error < 0)
            json_array_append_new(problems, json_textf("the state cannot be saved in %s: %s",
                                                       copy->folder, error_text(copy->error)));
}
