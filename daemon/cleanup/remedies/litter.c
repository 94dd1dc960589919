#include "daemon/cleanup/remedies/litter.h"

#include <inttypes.h>
#include <stdio.h>

#define DEPTH_MAX 256
/* An entry that stays is weighed only for the report, and may be a huge data set. */
#define WEIGHED_FILES_MAX 100000

struct walk {
    struct litter *litter;
    const struct litter_rules *rules;
    bool removes;
    uint64_t n_seen;
};

static const char *find_why_foreign(const struct walk *walk, const struct statx *status,
                                    const struct past_job **ret_maker) {
    const struct litter *litter = walk->litter;
    const struct heap *heap = litter->heap;

    if (statx_is_mount(status))
        return "it is mounted";
    if (kept_paths_have(walk->rules->kept, status))
        return "[cleanup] keep_paths names it, or it holds a runner's or Docker's files";
    /* A checkout outlives the history. What is older than the checkout has been moved into it. */
    if (heap->ground == GROUND_CHECKOUT && status->stx_uid == heap->runner->credentials.uid &&
        statx_birth_usec(status) >= litter->born_wall_usec)
        return NULL;
    if (heap->ground == GROUND_TMPDIR && status->stx_uid != heap->runner->credentials.uid)
        return "another user made files there";
    return job_times_find_maker(walk->rules->times, status, heap->ground, ret_maker);
}

static void weigh(struct litter *litter, const struct statx *status) {
    uint64_t bytes = status->stx_blocks * 512;

    if (S_ISDIR(status->stx_mode)) {
        litter->own.inodes++;
        return;
    }
    litter->n_files++;
    litter->all_bytes += bytes / MAX(status->stx_nlink, 1);
    if (status->stx_nlink > 1) {
        *ARRAY_APPEND(litter->links, litter->n_links) =
            (struct hard_link){status->stx_ino, bytes, status->stx_nlink};
        return;
    }
    litter->own.bytes += bytes;
    litter->own.inodes++;
}

/* Returns whether to go on below it. */
static bool examine(struct walk *walk, int folder_fd, const char *name, const struct statx *status,
                    unsigned depth) {
    struct litter *litter = walk->litter;
    const struct past_job *maker = NULL;
    /* The runner starts our hooks in NAME/NAME, which we make again. */
    bool counts_hooks = litter->heap->ground != GROUND_CHECKOUT || depth != 1;

    if (!litter->why_spared)
        litter->why_spared = find_why_foreign(walk, status, &maker);
    if (!litter->why_spared &&
        uses_have_file(walk->rules->uses, folder_fd, name, status, counts_hooks))
        litter->why_spared = "a process is using it";
    if (depth == 0)
        litter->maker = maker;
    if (statx_is_mount(status))
        return false;
    weigh(litter, status);
    return !litter->why_spared || walk->n_seen++ < WEIGHED_FILES_MAX;
}

/* NULL unless it is still the folder that was looked at. */
static DIR *enter(int folder_fd, const char *name, const struct statx *status) {
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct statx opened;

    if (fd < 0 || file_look(fd, "", &opened) < 0 || opened.stx_ino != status->stx_ino ||
        statx_is_mount(&opened))
        return NULL;
    DIR *folder = fdopendir(fd);

    if (folder)
        fd = -1;
    return folder;
}

/* The recursion ends at DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */
static void visit(struct walk *walk, int folder_fd, const char *name, unsigned depth) {
    const struct past_job *maker;
    struct statx status;

    if (file_look(folder_fd, name, &status) < 0)
        return;
    /* A later job could move what is not its own into the tree that we are removing. */
    if (walk->removes ? find_why_foreign(walk, &status, &maker) != NULL
                      : !examine(walk, folder_fd, name, &status, depth))
        return;

    _cleanup_closedir_ DIR *folder =
        S_ISDIR(status.stx_mode) && depth < DEPTH_MAX ? enter(folder_fd, name, &status) : NULL;
    if (S_ISDIR(status.stx_mode) && !folder && !walk->litter->why_spared)
        walk->litter->why_spared = "it cannot be read to its end";
    for (const struct dirent *entry;
         folder && walk->n_seen <= WEIGHED_FILES_MAX && (entry = readdir(folder));)
        if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            visit(walk, dirfd(folder), entry->d_name, depth + 1);
    if (walk->removes)
        unlinkat(folder_fd, name, S_ISDIR(status.stx_mode) ? AT_REMOVEDIR : 0);
}

/* NOLINTEND(misc-no-recursion) */

void litter_survey(struct litter *litter, const struct litter_rules *rules) {
    const struct heap *heap = litter->heap;
    struct statx status;

    if (file_look(heap->fd, litter->name, &status) < 0) {
        litter->why_spared = "it is gone";
        return;
    }
    litter->inode = status.stx_ino;
    litter->born_wall_usec = statx_birth_usec(&status);
    if (uses_have_mount(rules->uses, &heap->location, litter->name))
        litter->why_spared = "it is mounted";
    visit(&(struct walk){.litter = litter, .rules = rules}, heap->fd, litter->name, 0);
}

void litter_done(struct litter *litter) {
    free(litter->links);
}

static char *doomed_name(const struct litter *litter) {
    return xasprintf(DOOMED_PREFIX "%" PRIu64, litter->inode);
}

/* A job that waits in its started hook will run its steps in the empty NAME/NAME. */
static void make_empty_checkout(const struct litter *litter) {
    const struct heap *heap = litter->heap;

    if (heap->ground != GROUND_CHECKOUT || after_prefix(litter->name, DOOMED_PREFIX))
        return;
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&heap->runner->credentials);
    _cleanup_free_ char *inner = xasprintf("%s/%s", litter->name, litter->name);

    if (borrowed >= 0 && (mkdirat(heap->fd, litter->name, 0755) >= 0 || errno == EEXIST))
        mkdirat(heap->fd, inner, 0755);
}

int litter_set_aside(struct litter *litter) {
    _cleanup_free_ char *doomed = doomed_name(litter);

    if (renameat(litter->heap->fd, litter->name, litter->heap->fd, doomed) < 0)
        return negative_errno();
    make_empty_checkout(litter);
    return 0;
}

bool litter_remove(struct litter *litter, const struct litter_rules *rules) {
    _cleanup_free_ char *doomed = doomed_name(litter);

    visit(&(struct walk){.litter = litter, .rules = rules, .removes = true}, litter->heap->fd,
          doomed, 0);
    /* There may have been no room for it before. */
    make_empty_checkout(litter);
    return faccessat(litter->heap->fd, doomed, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
}
