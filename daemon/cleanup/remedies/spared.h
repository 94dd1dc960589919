/* What stays on a full disk, and why. `status` shows it, so that the operator knows what to do. */
#pragma once

#include "node/view/viewer.h"

#define NOT_ENOUGH "all that may go would not free enough"

struct spared {
    uint64_t place_digest;
    char what[200];
    char why[120];                /* with the setting that would free it, if there is one */
    char owner[RUNNER_NAME_SIZE]; /* whose user alone may see `what`; empty if anyone may */
    uint64_t bytes, n_files;      /* 0 where they were not counted */
    bool awaits_job;              /* then `why` names that job */
};

/* Holds no pointers. Where there are too many, the smallest are left out. */
struct spared_list {
    size_t count;
    struct spared items[32];
};

void spared_list_add(struct spared_list *list, const struct place *place, struct spared spared);
bool spared_list_awaits_job(const struct spared_list *list);
/* Sentences about that place, for this viewer. Empty if there is nothing to say. */
char *spared_list_describe(struct spared_list *list, const struct place *place,
                           const struct world *world, const struct viewer *viewer);
