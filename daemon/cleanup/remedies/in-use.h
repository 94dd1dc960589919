/* What any process has open, works in or has mounted, in any namespace. For children only. */
#pragma once

#include "common/mounts.h"
#include "daemon/cleanup/remedies/workers.h"

struct uses {
    struct used_inode {
        dev_t device;
        uint64_t number;
        bool is_hooks_folder; /* it is only the working directory of one of our hooks */
    } * inodes;               /* sorted */
    size_t n_inodes;
    struct location *mounted; /* both what is mounted, and what something is mounted on */
    size_t n_mounted;
};

int uses_load(struct uses *uses, const struct workers *workers);
void uses_done(struct uses *uses);

/* Whether the entry `name` of that folder, or anything below it, is part of a mount. */
bool uses_have_mount(const struct uses *uses, const struct location *folder, const char *name);
/* For a name in a folder, of which file_look() gave `status`. */
bool uses_have_file(const struct uses *uses, int folder_fd, const char *name,
                    const struct statx *status, bool counts_hooks);
