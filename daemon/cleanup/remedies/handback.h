/* Gives other users' files in a workspace to its runner, while that user may be changing the tree.
 *
 * A job can move in what it cannot read, so this gives only what the runner could read already, and
 * closed folders that a job has made itself. It follows no link, enters no mount, and leaves
 * hard-linked files alone. */
#pragma once

#include <stdatomic.h>

#include "daemon/cleanup/remedies/kept-paths.h"
#include "daemon/cleanup/remedies/work-folder.h"

#define HANDBACK_PATHS_MAX 100

/* Holds no pointers. */
struct handback_result {
    atomic_int error; /* the first */
    atomic_uint_fast64_t n_given, n_left;
    /* The top of each tree that had one owner, and what was left. There may be more than fit. */
    atomic_size_t n_paths;
    struct handback_path {
        char path[256]; /* from the workspace */
        uint32_t uid;
        const char *left; /* a literal that says why; NULL if it was given */
    } paths[HANDBACK_PATHS_MAX];
};

struct handback {
    const struct credentials *user;
    const struct checkouts *checkouts;
    const struct kept_paths *kept;
    /* Only what was last changed in one of these is given. */
    struct period {
        uint64_t from_wall_usec, to_wall_usec;
        bool is_job;
    } periods[RECORDED_JOBS_KEPT + 1];
    size_t n_periods;
    bool dry_run;
    atomic_bool *unhurried; /* set while a long walk has found nothing to do */
    struct handback_result *result;
};

/* `work_fd` may be an O_PATH descriptor. -ENOSYS if the kernel cannot tell mounts. */
int handback_run(const struct handback *handback, int work_fd);
