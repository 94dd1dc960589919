/* The part of space.c that finds where jobs leave files, and who may still be using them.
 *
 * A heap is a folder whose entries may be removed: /dev/shm, /tmp, a runner's TMPDIR or its
 * workspace. Two guards protect it. No heap is touched while a running job can reach it, since a
 * job may come back to a file that it has closed. And no entry is touched that any process has
 * open, works in or has mounted, in any namespace. These functions block, so only children call
 * them. */
#pragma once

#include "common/file.h"
#include "common/mounts.h"
#include "probes/facts.h"

/* The kinds of heap. */
enum ground {
    GROUND_SHM,
    GROUND_TMP,
    GROUND_TMPDIR, /* a job may have chosen this folder, so only the runner's own files count */
    GROUND_CHECKOUT,
};

/* Names the setting that keeps the runner's files on that ground. Returns NULL if they may go. */
const char *ground_find_veto(enum ground ground, const struct runner *runner);

struct heap {
    enum ground ground;
    char *path; /* only for messages; all access goes through `fd` */
    int fd;
    struct location location;
    struct runner *runner; /* the owner of a workspace or TMPDIR; else NULL */
    const char *veto;      /* the setting that keeps the whole heap; or NULL */
};

struct heaps {
    struct heap *items;
    size_t count;
};

/* Finds the heaps of all tended runners on that disk. */
struct heaps heaps_find(struct world *world, dev_t device);
void heaps_done(struct heaps *heaps);

/* Every worker on the node, read from /proc, so that jobs of unknown runners are protected too. */
struct workers {
    struct worker {
        struct process_id id;
        const struct runner *runner; /* NULL if we do not know of its job */
        char directory[PATH_SIZE];   /* the runner's folder; empty if that cannot be read */
        bool is_in_hook;             /* waits in our hook or is past the last, so runs no step */
    } * items;
    size_t count;
};

int workers_load(struct workers *workers, const struct world *world);
void workers_done(struct workers *workers);

/* Returns the worker of a running job that could be using the heap, or NULL. */
const struct worker *heap_find_user(const struct heap *heap, struct world *world,
                                    const struct workers *workers);

/* What all other processes have open, work in or have mounted. */
struct uses {
    struct used_inode {
        dev_t device;
        uint64_t number;
        bool is_hooks_folder; /* this use is the working directory of one of our hooks */
    } * inodes;               /* sorted */
    size_t n_inodes;
    struct location *mounted; /* both what is mounted, and what something is mounted on */
    size_t n_mounted;
};

/* Fails if a lack of descriptors or memory may have hidden a use. */
int uses_load(struct uses *uses, const struct workers *workers);
void uses_done(struct uses *uses);

/* Whether the entry `name` of that folder, or anything below it, is part of a mount. */
bool uses_have_mount(const struct uses *uses, const struct location *folder, const char *name);
/* Whether a process is using the entry `name` of a folder, for which file_look() gave `status`.
 * Unless `counts_hooks`, being the working directory of one of our hooks is no use. */
bool uses_have_file(const struct uses *uses, int folder_fd, const char *name,
                    const struct statx *status, bool counts_hooks);
