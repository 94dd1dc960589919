/* A place is a path whose filesystem jobs depend on. node/world/places.c lists them, and the disk
 * checks and cleanup work on each. */
#pragma once

#include "config/settings.h"
#include "model/sample.h"

struct place {
    char path[PATH_SIZE];
    const char *role;
    bool optional;          /* the path need not exist */
    bool made_later;        /* while the path is missing, its parent stands for it */
    bool written;           /* the runner's user must be able to write there */
    bool engines;           /* Docker writes there */
    bool is_listed;         /* in a [disk PATH] section */
    bool is_proved_by_root; /* root does the test write, which the runner's user may not */
    bool holds_images;
    bool below_sysroot;
    struct disk_limits limits;
    struct disk_limits roots_limits; /* without the runner's .env; only these drive pruning */
    struct sample *samples[PROBE_COUNT];
    bool is_failing; /* a check of the place fails, and the operator has not overruled that */
};

struct places {
    struct place *items;
    size_t count;
};
