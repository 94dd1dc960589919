#include "daemon/remedies/handback.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <sys/resource.h>

#include "common/file.h"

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
    atomic_uint references;
    bool is_due;    /* it is given back last, after its entries */
    bool is_sealed; /* only root can change its entries, so their names can be trusted */
};

/* Entries of one folder, as the kernel lists them. */
struct chunk {
    struct folder *folder;
    size_t size;
    alignas(struct dirent64) char entries[CHUNK_BYTES];
};

struct walk {
    struct handback *handback;
    atomic_uint_fast64_t n_seen;
    atomic_bool found_foreign, has_helpers;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct chunk *queue[QUEUE_LENGTH];
    size_t n_queued, n_busy;
    pthread_t helpers[HELPERS_MAX];
    size_t n_helpers;
};

static void walk_folder(struct walk *walk, int path_fd, const struct statx *status, unsigned depth);

static int look(int fd, const char *name, struct statx *ret) {
    ret->stx_attributes = 0;
    return statx(fd, name,
                 AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                 STATX_BASIC_STATS, ret) < 0
               ? negative_errno()
               : 0;
}

static void note_error(struct walk *walk, int error) {
    if (error != -ENOENT)
        atomic_compare_exchange_strong(&walk->handback->error, &(int){0}, error);
}

static void give(struct walk *walk, int fd, const char *name) {
    if (fchownat(fd, name, walk->handback->uid, walk->handback->gid,
                 AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        note_error(walk, negative_errno());
    else
        walk->handback->n_given++;
}

static bool is_mount(const struct statx *status) {
    return (status->stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)) != 0;
}

static bool is_due(struct walk *walk, const struct statx *status) {
    struct handback *handback = walk->handback;

    if (status->stx_uid == handback->uid ||
        statx_usec(status->stx_ctime) > handback->cutoff_wall_usec)
        return false;
    if (!S_ISDIR(status->stx_mode) &&
        (status->stx_nlink != 1 || S_ISCHR(status->stx_mode) || S_ISBLK(status->stx_mode))) {
        handback->n_left++;
        return false;
    }
    if (!walk->found_foreign) {
        walk->found_foreign = true;
        *handback->unhurried = false;
    }
    return true;
}

/* The recursion ends at DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */

/* Through a descriptor, so that what is looked at is what is changed. -EAGAIN if it is too fresh:
 * a second link that is dropped at this very moment shows only in the time of change. */
static int visit_safely(struct walk *walk, const struct folder *folder, const char *name) {
    uint64_t opened_usec = clock_usec(CLOCK_REALTIME_COARSE);
    _cleanup_close_ int fd = openat(folder->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statx status = {0};
    int r = fd < 0 ? negative_errno() : look(fd, "", &status);

    if (r < 0 || is_mount(&status))
        return r;
    if (S_ISDIR(status.stx_mode))
        walk_folder(walk, fd, &status, folder->depth + 1);
    else if (!is_due(walk, &status))
        return 0;
    else if (statx_usec(status.stx_ctime) >= opened_usec)
        return -EAGAIN;
    else
        give(walk, fd, "");
    return 0;
}

static int visit(struct walk *walk, const struct folder *folder, const char *name) {
    struct statx status;
    int r = look(folder->fd, name, &status);

    if (r < 0 || is_mount(&status) || (!S_ISDIR(status.stx_mode) && !is_due(walk, &status)))
        return r;
    if (folder->is_sealed && !S_ISDIR(status.stx_mode)) {
        give(walk, folder->fd, name);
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
        give(walk, folder->fd, "");
    close(folder->fd);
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

/* While the folder is root's, its last owner can swap nothing in it. */
static bool seal(int fd, const struct statx *status, bool may_take) {
    struct statx sealed = *status;

    if (status->stx_uid != 0 &&
        (!may_take || fchown(fd, 0, (gid_t)-1) < 0 || look(fd, "", &sealed) < 0))
        return false;
    return !(sealed.stx_mode & (S_IWGRP | S_IWOTH));
}

static void walk_folder(struct walk *walk, int path_fd, const struct statx *status,
                        unsigned depth) {
    int fd = depth > DEPTH_MAX ? -1 : openat(path_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        note_error(walk, depth > DEPTH_MAX ? -ENAMETOOLONG : negative_errno());
        return;
    }

    struct folder *folder = xcalloc(1, sizeof(*folder));
    *folder = (struct folder){fd, depth, .references = 1, .is_due = is_due(walk, status)};
    folder->is_sealed = seal(fd, status, folder->is_due);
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

int handback_run(struct handback *handback, int folder_fd) {
    struct walk walk = {handback, .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER, .n_busy = 1};
    struct statx status;
    int r = look(folder_fd, "", &status);

    if (r < 0)
        return r;
    if (!(status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
        return -ENOSYS;
    walk_folder(&walk, folder_fd, &status, 0);

    pthread_mutex_lock(&walk.lock);
    walk.n_busy--;
    pthread_mutex_unlock(&walk.lock);
    help(&walk);
    FOR_EACH(helper, walk.helpers, walk.n_helpers)
        pthread_join(*helper, NULL);
    return handback->error;
}
