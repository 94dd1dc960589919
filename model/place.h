#pragma once

#include "config/settings.h"
#include "model/sample.h"

/* A path whose filesystem jobs depend on. */
struct place {
    char path[PATH_SIZE];
    const char *role;
    bool optional;          /* it need not exist */
    bool made_later;        /* if it is missing, its parent stands for it */
    bool written;           /* by the runner's user */
    bool engines;           /* it is Docker that writes there */
    bool is_listed;         /* in a [disk PATH] section */
    bool is_proved_by_root; /* since the runner's user need not be able to write there */
    bool holds_images;
    bool below_sysroot;
    struct disk_limits limits;
    struct disk_limits roots_limits; /* without the runner's .env; only these drive pruning */
    struct sample *samples[PROBE_COUNT];
    bool is_failing; /* a check of it fails, and the operator has not overruled that */
};

struct places {
    struct place *items;
    size_t count;
};
