/* A process's mount table. One folder may have another path in each namespace, so folders are
 * compared by where they lie within their filesystem. */
#pragma once

#include <sys/types.h>

#include "common/text.h"

struct mounts {
    struct mount {
        uint64_t id, parent_id;
        dev_t device;
        const char *root;  /* the folder of the filesystem that is mounted */
        const char *point; /* where, as that process sees it */
        const char *type, *options;
    } * items;
    size_t count;
    struct text content; /* which the strings point into */
};

/* With a pid of 0, our own. */
int mounts_read(pid_t pid, struct mounts *ret);
void mounts_done(struct mounts *mounts);
/* NULL if there is none. */
const struct mount *mounts_find(const struct mounts *mounts, uint64_t id);

struct location {
    dev_t device;
    char *path; /* from the top of the filesystem */
};

/* `path` must lie below the mount's point. */
struct location mount_locate(const struct mount *mount, const char *path);
/* -ENOSYS before Linux 5.8. */
int location_of_folder(int fd, struct location *ret);
