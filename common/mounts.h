/* Reads a process's mount table. A folder may have a different path in each namespace, so folders
 * are compared by their location within their filesystem. */
#pragma once

#include <sys/types.h>

#include "common/text.h"

struct mounts {
    struct mount {
        uint64_t id, parent_id;
        dev_t device;
        const char *root;  /* the folder of the filesystem that is mounted */
        const char *point; /* where it is mounted, as that process sees it */
        const char *type, *options;
    } * items;
    size_t count;
    struct text content; /* the strings above point into this */
};

/* A pid of 0 stands for this process. */
int mounts_read(pid_t pid, struct mounts *ret);
void mounts_done(struct mounts *mounts);
/* Returns NULL if no mount has that id. */
const struct mount *mounts_find(const struct mounts *mounts, uint64_t id);

struct location {
    dev_t device;
    char *path; /* from the top of the filesystem */
};

/* Translates `path`, which must lie below the mount's point. The caller frees the result's path. */
struct location mount_locate(const struct mount *mount, const char *path);
/* Returns -ENOSYS before Linux 5.8, which does not say what mount a descriptor is on. */
int location_of_folder(int fd, struct location *ret);
