/* What each call of a steady check last found, so that a pass judges only what a new sample
 * touches. Each round has all judged afresh, which is what moves their windows of time along. */
#pragma once

#include "checks/check.h"

struct memos {
    uint64_t shape; /* a digest of all that steady checks read, but for their samples */
    uint64_t samples[PROBE_COUNT]; /* for each probe, one of its samples of all subjects */
    struct memo {
        uint64_t key;
        struct findings findings;
    } * items; /* by the number of the call */
    size_t count;
};

/* Before the checks are called. `epoch` must change with the config and with each round. */
void memos_begin(struct memos *memos, struct world *world, uint64_t epoch);
/* Adds what the check finds, and calls it only if that may have changed. */
void memos_judge(struct memos *memos, size_t call, const struct check *check,
                 const struct subject *subject, struct findings *findings);
void memos_done(struct memos *memos);
