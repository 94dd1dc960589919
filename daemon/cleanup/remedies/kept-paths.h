/* The files and folders of [cleanup] keep_paths. They are known by inode, so that it makes no
 * difference by which path or link a walk comes to them. For children only. */
#pragma once

#include "common/file.h"
#include "probes/facts.h"

struct kept_paths {
    struct kept_inode {
        dev_t device;
        uint64_t number;
    } * inodes;
    size_t count;
};

/* Those of the node and of every runner, since runners share folders. */
void kept_paths_load(struct kept_paths *kept, const struct world *world);
void kept_paths_add(struct kept_paths *kept, const char *path);
void kept_paths_done(struct kept_paths *kept);

bool kept_paths_have(const struct kept_paths *kept, const struct statx *status);
/* Whether this folder or one above it is kept. */
bool kept_paths_cover(const struct kept_paths *kept, int folder_fd);
