/* The remedy for files that containers leave in a workspace under other users, which the next
 * checkout could not remove. It gives them to the runner's user.
 *
 * Root does this in a tree that the runner's user may be changing meanwhile, and into which a job
 * can move files that it cannot read. The handback must give a job nothing that it did not have. So
 * it gives only what the runner could read already, and closed folders that a job has made itself.
 * It follows no link, enters no mount, and leaves hard-linked files alone. */
#pragma once

#include <stdatomic.h>

#include "probes/facts.h"

#define HANDBACK_PATHS_MAX 100

/* The result has no pointers but to literals, so that a child can fill it in shared memory. */
struct handback_result {
    atomic_int error; /* the first that occurred */
    atomic_uint_fast64_t n_given, n_left;
    /* The paths name the top of each given tree that had one owner, and each entry that was left.
     * The count includes those that did not fit. */
    atomic_size_t n_paths;
    struct handback_path {
        char path[256]; /* relative to the workspace */
        uint32_t uid;
        const char *left; /* why the entry was left; NULL if it was given */
    } paths[HANDBACK_PATHS_MAX];
};

/* Gives the runner what its finished jobs have made or changed in its checkouts and its own
 * folders. With `on_request`, that extends to all that is older than its live job. *unhurried is
 * set while a long walk has found nothing to do. This blocks, so only children call it. */
int workspace_hand_back(const struct subject *subject, bool on_request, bool dry_run,
                        atomic_bool *unhurried, struct handback_result *result);
/* Explains an error that kept workspace_hand_back() from beginning. Returns NULL for other errors.
 */
const char *workspace_obstacle(int error);
