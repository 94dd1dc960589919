#include "daemon/cleanup/remedies/handback.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <sys/resource.h>

#include "daemon/cleanup/remedies/handback-rules.h"

/* These bound the memory and the descriptors, whatever the size of the tree. */
#define CHUNK_BYTES 8192
#define QUEUE_LENGTH 32
#define DEPTH_MAX 256
#define HELPERS_MAX 7

/* A tree with fewer entries is done before threads could help, or a hook should stop waiting. */
#define SMALL_TREE 1000
/* The longest tick of the clock that dates files. */
#define TICK_USEC (10 * USEC_PER_MSEC)

struct folder {
    int fd;
    unsigned depth;
    char *path;   /* from the workspace */
    uint32_t uid; /* as it was found */
    atomic_uint references;
    bool is_due;    /* it is given back after its entries, so that a crash hides none of them */
    bool is_sealed; /* only root can change its entries, so their names can be trusted */
};

/* Entries of one folder, as the kernel lists them. */
struct chunk {
    struct folder *folder;
    size_t size;
    alignas(struct dirent64) char entries[CHUNK_BYTES];
};

struct walk {
    const struct handback *handback;
    atomic_uint_fast64_t n_seen;
    atomic_bool found_foreign, has_helpers;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct chunk *queue[QUEUE_LENGTH];
    size_t n_queued, n_busy;
    pthread_t helpers[HELPERS_MAX];
    size_t n_helpers;
};

static void walk_folder(struct walk *walk, int path_fd, const struct statx *status,
                        struct folder found);

static void note_error(struct walk *walk, int error) {
    if (error != -ENOENT)
        atomic_compare_exchange_strong(&walk->handback->result->error, &(int){0}, error);
}

static void give(struct walk *walk, int fd, const char *name, bool is_leftover) {
    const struct handback *handback = walk->handback;

    if (!handback->dry_run && fchownat(fd, name, handback->user->uid, handback->user->gid,
                                       AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        note_error(walk, negative_errno());
    else
        handback->result->n_given += is_leftover;
}

static char *path_in(const struct folder *folder, const char *name) {
    return xasprintf("%s%s%s", folder->path, *folder->path ? "/" : "", name);
}

/* Notes what is about to be given, unless it goes with its folder; and what is left. */
static void note_ruling(struct walk *walk, const struct folder *folder, const char *name,
                        const struct statx *status, struct ruling ruling) {
    struct handback_result *result = walk->handback->result;

    if (ruling.give && !walk->found_foreign) {
        walk->found_foreign = true;
        *walk->handback->unhurried = false;
    }
    result->n_left += ruling.left != NULL;
    if (!ruling.left && (!ruling.give || (folder->is_due && folder->uid == status->stx_uid &&
                                          !handback_is_mount_point(folder->path))))
        return;
    _cleanup_free_ char *path = path_in(folder, name);
    size_t index = handback_is_mount_point(path) && ruling.give ? SIZE_MAX : result->n_paths++;

    if (index < HANDBACK_PATHS_MAX) {
        COPY_STRING(result->paths[index].path, path);
        result->paths[index].uid = status->stx_uid;
        result->paths[index].left = ruling.left;
    }
}

/* The recursion ends at DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */

/* Through a descriptor, so that what is looked at is what is changed. -EAGAIN if it is too fresh:
 * a second link that is dropped at this very moment shows only in the time of change. */
static int visit_safely(struct walk *walk, const struct folder *folder, const char *name) {
    uint64_t opened_usec = clock_usec(CLOCK_REALTIME_COARSE);
    _cleanup_close_ int fd = openat(folder->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statx status = {0};
    int r = fd < 0 ? negative_errno() : file_look(fd, "", &status);

    if (r < 0)
        return r;
    struct ruling ruling = handback_rule(walk->handback, fd, "", &status);

    if (ruling.give && !ruling.enter && statx_usec(status.stx_ctime) >= opened_usec)
        return -EAGAIN;
    note_ruling(walk, folder, name, &status, ruling);
    if (ruling.enter)
        walk_folder(walk, fd, &status,
                    (struct folder){.depth = folder->depth + 1,
                                    .path = path_in(folder, name),
                                    .is_due = ruling.give});
    else if (ruling.give)
        give(walk, fd, "", true);
    return 0;
}

static int visit(struct walk *walk, const struct folder *folder, const char *name) {
    struct statx status;

    if (folder->depth == 0 && !handback_covers(walk->handback, name))
        return 0;
    int r = file_look(folder->fd, name, &status);
    if (r < 0)
        return r;
    struct ruling ruling = handback_rule(walk->handback, folder->fd, name, &status);

    if (!ruling.enter && (!ruling.give || folder->is_sealed)) {
        note_ruling(walk, folder, name, &status, ruling);
        if (ruling.give)
            give(walk, folder->fd, name, true);
        return 0;
    }
    r = visit_safely(walk, folder, name);
    if (r != -EAGAIN)
        return r;
    sleep_usec(TICK_USEC);
    return visit_safely(walk, folder, name);
}

static void release(struct walk *walk, struct folder *folder) {
    if (--folder->references > 0)
        return;
    if (folder->is_due)
        give(walk, folder->fd, "", !handback_is_mount_point(folder->path));
    close(folder->fd);
    free(folder->path);
    free(folder);
}

static void work_on(struct walk *walk, struct chunk *chunk) {
    for (size_t at = 0; at < chunk->size;) {
        const struct dirent64 *entry = (const struct dirent64 *)(chunk->entries + at);
        int r = streq(entry->d_name, ".") || streq(entry->d_name, "..")
                    ? 0
                    : visit(walk, chunk->folder, entry->d_name);

        if (r < 0)
            note_error(walk, r);
        at += entry->d_reclen;
    }
    release(walk, chunk->folder);
    free(chunk);
}

/* Takes chunks until none is queued, and nobody is at one that could lead to more. */
static void *help(void *userdata) {
    struct walk *walk = userdata;

    pthread_mutex_lock(&walk->lock);
    while (walk->n_queued > 0 || walk->n_busy > 0) {
        if (walk->n_queued == 0) {
            pthread_cond_wait(&walk->changed, &walk->lock);
            continue;
        }

        struct chunk *chunk = walk->queue[--walk->n_queued];
        walk->n_busy++;
        pthread_mutex_unlock(&walk->lock);
        work_on(walk, chunk);
        pthread_mutex_lock(&walk->lock);
        walk->n_busy--;
    }
    pthread_cond_broadcast(&walk->changed);
    pthread_mutex_unlock(&walk->lock);
    return NULL;
}

/* Looking at each file first costs what chown -R saves, so other CPUs must make up for it. */
static void start_helpers(struct walk *walk) {
    cpu_set_t cpus;
    int count = sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ? 0 : CPU_COUNT(&cpus) - 1;

    *walk->handback->unhurried = !walk->found_foreign;
    walk->has_helpers = true;
    /* So that no hook waits for a CPU. */
    setpriority(PRIO_PROCESS, 0, 10);
    while (walk->n_helpers < (size_t)MIN(count, HELPERS_MAX) &&
           pthread_create(&walk->helpers[walk->n_helpers], NULL, help, walk) == 0)
        walk->n_helpers++;
}

static void hand_out(struct walk *walk, struct chunk *chunk) {
    for (size_t at = 0; !walk->has_helpers && at < chunk->size; walk->n_seen++)
        at += ((const struct dirent64 *)(chunk->entries + at))->d_reclen;
    if (!walk->has_helpers && walk->n_seen > SMALL_TREE)
        start_helpers(walk);

    pthread_mutex_lock(&walk->lock);
    if (walk->has_helpers && walk->n_queued < QUEUE_LENGTH) {
        walk->queue[walk->n_queued++] = TAKE_PTR(chunk);
        pthread_cond_signal(&walk->changed);
    }
    pthread_mutex_unlock(&walk->lock);
    if (chunk)
        work_on(walk, chunk);
}

/* Takes over the path in `found`. */
static void walk_folder(struct walk *walk, int path_fd, const struct statx *status,
                        struct folder found) {
    int fd =
        found.depth > DEPTH_MAX ? -1 : openat(path_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        note_error(walk, found.depth > DEPTH_MAX ? -ENAMETOOLONG : negative_errno());
        free(found.path);
        return;
    }

    struct folder *folder = xcalloc(1, sizeof(*folder));
    *folder = (struct folder){
        fd, found.depth, found.path, status->stx_uid, .references = 1, .is_due = found.is_due};
    folder->is_sealed = status->stx_uid == 0 && !(status->stx_mode & (S_IWGRP | S_IWOTH));
    for (ssize_t size = 1; size > 0;) {
        _cleanup_free_ struct chunk *chunk = must(malloc(sizeof(*chunk)));

        size = getdents64(fd, chunk->entries, sizeof(chunk->entries));
        if (size < 0)
            note_error(walk, negative_errno());
        if (size <= 0)
            continue;
        chunk->folder = folder;
        chunk->size = (size_t)size;
        folder->references++;
        hand_out(walk, TAKE_PTR(chunk));
    }
    release(walk, folder);
}

/* NOLINTEND(misc-no-recursion) */

int handback_run(const struct handback *handback, int work_fd) {
    struct walk walk = {handback, .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER, .n_busy = 1};
    struct statx status;
    int r = file_look(work_fd, "", &status);

    if (r < 0)
        return r;
    if (!(status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
        return -ENOSYS;
    if (kept_paths_cover(handback->kept, work_fd))
        return 0;

    /* The workspace itself may be a mount. */
    status.stx_attributes = 0;
    walk_folder(&walk, work_fd, &status,
                (struct folder){.path = xstrdup(""),
                                .is_due = handback_rule(handback, work_fd, "", &status).give});

    pthread_mutex_lock(&walk.lock);
    walk.n_busy--;
    pthread_mutex_unlock(&walk.lock);
    help(&walk);
    FOR_EACH(helper, walk.helpers, walk.n_helpers)
        pthread_join(*helper, NULL);
    return handback->result->error;
}
