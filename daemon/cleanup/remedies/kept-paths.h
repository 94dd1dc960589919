/* The files and folders that [cleanup] keep_paths protects. They are known by inode, so that they
 * are safe by whichever path or link a walk comes to them. These functions block, so only children
 * call them. */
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

/* Loads the paths of the node and of every runner, since runners share folders such as /tmp. */
void kept_paths_load(struct kept_paths *kept, const struct world *world);
/* If the path is a symbolic link, both the link and its target are kept. */
void kept_paths_add(struct kept_paths *kept, const char *path);
void kept_paths_done(struct kept_paths *kept);

bool kept_paths_have(const struct kept_paths *kept, const struct statx *status);
/* Whether this folder, or a folder above it, is kept. */
bool kept_paths_cover(const struct kept_paths *kept, int folder_fd);
