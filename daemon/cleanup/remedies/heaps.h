/* The folders on one disk in which finished jobs may have left files. For children only. */
#pragma once

#include "common/mounts.h"
#include "daemon/cleanup/remedies/job-times.h"
#include "daemon/cleanup/remedies/workers.h"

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

/* The worker of a running job that could be using the heap, or NULL. */
const struct worker *heap_find_user(const struct heap *heap, struct world *world,
                                    const struct workers *workers);
