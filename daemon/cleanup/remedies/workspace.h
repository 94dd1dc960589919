#pragma once

#include <stdatomic.h>

#include "probes/facts.h"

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

/* Gives the runner what its finished jobs have changed in its checkouts and its own folders. On
 * request, that goes for all that is older than its live job. In a child. */
int workspace_repair(const struct subject *subject, bool on_request, bool dry_run,
                     atomic_bool *unhurried, struct handback_result *result);
/* Why workspace_repair() could not begin, or NULL. */
const char *workspace_obstacle(int error);
