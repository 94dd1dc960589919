/* The trees on one disk in which finished jobs may have left files. For children only. */
#pragma once

#include "daemon/cleanup/remedies/job-times.h"
#include "daemon/cleanup/remedies/kept-paths.h"
#include "daemon/cleanup/remedies/work-folder.h"

struct heap {
    enum ground ground;
    char *path; /* for people */
    int fd;
    const struct runner *runner; /* for a checkout or a TMPDIR */
    struct checkout checkout;
};

/* The temporary folders, and then the idle runners' checkouts, the least recently used first. */
struct heaps {
    struct heap *items;
    size_t count;
};

struct heaps heaps_find(struct world *world, dev_t device, const struct job_times *times,
                        const struct kept_paths *kept);
void heaps_done(struct heaps *heaps);
