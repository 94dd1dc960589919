#pragma once

#include "common/file.h"
#include "common/mounts.h"
#include "probes/facts.h"

enum ground {
    GROUND_SHM,
    GROUND_TMP,
    GROUND_TMPDIR, /* which a job may have chosen, so no container's files count there */
    GROUND_CHECKOUT,
};

/* The setting that keeps the runner's files there, as a reason; or NULL if they may go. */
const char *ground_find_veto(enum ground ground, const struct runner *runner);

struct heap {
    enum ground ground;
    char *path; /* for people */
    int fd;
    struct location location;
    struct runner *runner; /* whose workspace or TMPDIR it is; else NULL */
    const char *veto;      /* the setting that keeps all of it; or NULL */
};

struct heaps {
    struct heap *items;
    size_t count;
};

struct heaps heaps_find(struct world *world, dev_t device);
void heaps_done(struct heaps *heaps);

struct workers {
    struct worker {
        struct process_id id;
        const struct runner *runner; /* NULL if we do not know of its job */
        char directory[PATH_SIZE];   /* its runner's; empty if that cannot be read */
        bool is_in_hook;             /* in ours, or past the completed one, so it runs no step */
    } * items;
    size_t count;
};

int workers_load(struct workers *workers, const struct world *world);
void workers_done(struct workers *workers);

/* The worker of a running job that could be using the heap, or NULL. */
const struct worker *heap_find_user(const struct heap *heap, struct world *world,
                                    const struct workers *workers);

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
