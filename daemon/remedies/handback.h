/* Gives a tree back to its user, while that user may be changing it. It follows no link, enters
 * no mount, and leaves hard-linked files and device nodes alone. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "common/macro.h"

struct handback {
    uid_t uid;
    gid_t gid;
    uint64_t cutoff_wall_usec; /* what has changed since may be a live job's */
    atomic_bool *unhurried;    /* set while a long walk has found nothing to do */

    atomic_uint_fast64_t n_given, n_left;
    atomic_int error; /* the first */
};

/* `folder_fd` may be an O_PATH descriptor. -ENOSYS if the kernel cannot tell mounts. */
int handback_run(struct handback *handback, int folder_fd);
