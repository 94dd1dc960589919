#include "daemon/state/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "common/backoff.h"
#include "common/file.h"
#include "common/log.h"
#include "common/task.h"

#define SAVE_TIMEOUT_USEC (5 * USEC_PER_SEC)
#define RETRY_USEC (2 * USEC_PER_SEC)

struct copy {
    struct store *store;
    char *folder, *own_path;
    char *path; /* where we save: own_path, or its side file if a later version wrote that */
    struct task *task;
    uint64_t saved_serial, saving_serial, saved_mark, saving_mark;
    struct backoff backoff;
    int error;
};

struct store {
    struct node *node;
    mode_t mode;
    json_t *content;
    uint64_t serial; /* counts the changes, and goes on counting after a restart */
    uint64_t n_updates;
    char *problem; /* what was wrong with the files at start-up, or NULL */
    int lock_fd;
    struct copy copies[2];
    size_t n_copies;
};

struct store *store_new(struct node *node, mode_t mode) {
    return xmemdup(&(struct store){.node = node, .mode = mode, .lock_fd = -1},
                   sizeof(struct store));
}

void store_add_copy(struct store *store, const char *folder, const char *name) {
    store->copies[store->n_copies++] = (struct copy){.store = store,
                                                     .folder = xstrdup(folder),
                                                     .own_path = xasprintf("%s/%s", folder, name),
                                                     .path = xasprintf("%s/%s", folder, name)};
}

void store_free(struct store *store) {
    if (!store)
        return;
    FOR_EACH(copy, store->copies, store->n_copies) {
        task_abandon(copy->task);
        free(copy->folder);
        free(copy->own_path);
        free(copy->path);
    }
    json_decref(store->content);
    free(store->problem);
    closep(&store->lock_fd);
    free(store);
}

json_t *store_read(struct store *store) {
    json_t *newest = NULL;

    FOR_EACH(copy, store->copies, store->n_copies) {
        _cleanup_json_ json_t *content = NULL;

        if (state_read(copy->own_path, &content) < 0 ||
            (newest && state_read_heading(content).serial < store->serial))
            continue;
        json_decref(newest);
        newest = TAKE_PTR(content);
        store->serial = state_read_heading(newest).serial;
    }
    return newest;
}

static void note_problem(struct store *store, char *problem) {
    replace_string(&store->problem, problem);
    log_error("%s", problem);
}

/* Sets aside a file that cannot be read, and turns to the side file if a later version wrote it. */
static void inspect(struct copy *copy) {
    _cleanup_free_ char *spare = state_spare_path(copy->path);
    _cleanup_json_ json_t *content = NULL;
    int r = state_read_file(copy->path, &content);

    if (r < 0 && r != -ENOENT && file_take_shortage() >= 0) {
        _cleanup_free_ char *aside = xasprintf("%s.unreadable-%" PRIu64, copy->path,
                                               clock_usec(CLOCK_REALTIME) / USEC_PER_SEC);
        /* The file is linked and not moved, since a crash must not leave the state missing. A
         * missing state is taken to mean that root has removed it, and its spare is then ignored.
         */
        bool has_spare = state_read_file(spare, &content) >= 0,
             is_aside =
                 (has_spare && link(copy->path, aside) == 0) || rename(copy->path, aside) == 0;

        if (is_aside && has_spare)
            rename(spare, copy->path);
        note_problem(
            copy->store,
            xasprintf("%s could not be read (%s), so %s; it is kept as %s", copy->path,
                      r == -EBADMSG ? "it is damaged" : error_text(r),
                      has_spare ? "its spare is used" : "its latches and holds may be lost",
                      is_aside ? aside : copy->path));
    }
    if (!state_is_of_later_version(content))
        return;
    char *side = state_side_path(copy->path);

    note_problem(copy->store,
                 xasprintf("a later version wrote %s; it is left as it is, and read as far as this "
                           "version understands it. Changes go to %s",
                           copy->path, side));
    replace_string(&copy->path, side);
}

int store_claim(struct store *store) {
    /* Errors are ignored here, since a missing folder is reported when saving fails. */
    FOR_EACH(copy, store->copies, store->n_copies)
        make_directories(copy->folder, 0755);

    /* The lock is a private file. Any user could lock the folder itself, and keep us from starting.
     */
    _cleanup_free_ char *lock =
        xasprintf("%s/" STATE_LOCK_FILE, store->copies[store->n_copies - 1].folder);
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
        inspect(copy);
    }
    return file_take_shortage();
}

static bool lacks_room(int result) {
    return result == -ENOSPC || result == -EDQUOT || result == -EFBIG;
}

static void leave_out_backlog(json_t *content, const char *key, const char *count_key) {
    size_t count = json_array_size(json_object_get(content, key));

    if (count == 0)
        return;
    json_add_u64(content, count_key, count);
    json_object_set_new(content, STORE_LOST_TIME_KEY, json_u64(clock_usec(CLOCK_REALTIME)));
    json_object_del(content, key);
}

/* Holds and latches must be saved even on a full disk. If the state does not fit, the waiting
 * records and events are left out first, and then the notes on images and the checks' ledger. */
static int save(void *shared, void *userdata) {
    static const char *const notes[] = {"image_uses", "image_origins", "ledger"};
    const struct copy *copy = userdata;
    const struct store *store = copy->store;
    _cleanup_json_ json_t *content =
        fields_write(state_heading_fields,
                     &(struct state_heading){.version = STATE_VERSION, .serial = store->serial});

    json_object_update(content, store->content);
    int r = make_directories(copy->folder, 0755) ?: state_write(copy->path, content, store->mode);
    if (!lacks_room(r))
        return r;
    leave_out_backlog(content, STORE_RECORDS_KEY, STORE_LOST_RECORDS_KEY);
    leave_out_backlog(content, STORE_EVENTS_KEY, STORE_LOST_EVENTS_KEY);
    r = state_write(copy->path, content, store->mode);
    FOR_EACH(key, notes, ELEMENTSOF(notes))
        if (lacks_room(r) && json_object_del(content, *key) == 0)
            r = state_write(copy->path, content, store->mode);
    return r;
}

static void on_done(void *shared, int result, void *userdata) {
    struct copy *copy = userdata;
    struct store *store = copy->store;

    /* No child could be started. A latch must still be saved, so the daemon itself writes the last
     * copy, which no disk can hold up. */
    if (!shared && copy == &store->copies[store->n_copies - 1])
        result = save(NULL, copy);

    if (result < 0 && copy->error == 0)
        log_error("cannot save the state in %s: %s", copy->folder, error_text(result));
    if (result == 0 && copy->error < 0)
        log_info("the state is saved in %s again", copy->folder);
    copy->error = result;
    copy->backoff = (struct backoff){0};
    if (result < 0) {
        backoff_note_failure(&copy->backoff, now_usec(), RETRY_USEC, RETRY_USEC);
    } else {
        copy->saved_serial = copy->saving_serial;
        copy->saved_mark =
            copy->saved_serial == store->serial ? store->n_updates : copy->saving_mark;
    }
    node_wake(store->node);
}

void store_update(struct store *store, json_t *content) {
    store->serial += !json_equal(content, store->content);
    store->n_updates++;
    json_decref(store->content);
    store->content = content;

    FOR_EACH(copy, store->copies, store->n_copies) {
        if (copy->saved_serial == store->serial)
            copy->saved_mark = store->n_updates;
        if (copy->task || copy->saved_serial == store->serial ||
            !node_has_reached(store->node, copy->backoff.due_usec))
            continue;
        copy->saving_serial = store->serial;
        copy->saving_mark = store->n_updates;
        task_start(node_event(store->node),
                   &(struct task_spec){.timeout_usec = SAVE_TIMEOUT_USEC,
                                       .run = save,
                                       .on_done = on_done,
                                       .userdata = copy},
                   &copy->task);
    }
}

json_t *store_content(const struct store *store) {
    return store->content;
}

uint64_t store_mark(const struct store *store) {
    return store->n_updates + 1;
}

bool store_has_saved(const struct store *store, uint64_t mark) {
    FOR_EACH(copy, store->copies, store->n_copies)
        if (copy->saved_mark >= mark)
            return true;
    return store_has_saved_everywhere(store, mark);
}

bool store_has_saved_everywhere(const struct store *store, uint64_t mark) {
    FOR_EACH(copy, store->copies, store->n_copies)
        if (copy->saved_mark < mark && copy->error == 0)
            return false;
    return true;
}

bool store_is_durable(const struct store *store, uint64_t mark) {
    return store->copies[0].saved_mark >= mark;
}

bool store_is_idle(const struct store *store) {
    return store_has_saved_everywhere(store, store->n_updates);
}

void store_add_problems(const struct store *store, json_t *problems) {
    if (store->problem)
        json_array_append_new(problems, json_text(store->problem));
    FOR_EACH(copy, store->copies, store->n_copies)
        if (copy->error < 0)
            json_array_append_new(problems, json_textf("the state cannot be saved in %s: %s",
                                                       copy->folder, error_text(copy->error)));
}
