/* What findings add up to. Every verdict comes from here. */
#pragma once

#include "model/runner.h"

enum view {
    VIEW_SETTLED,   /* by policy's word: a fault lasts until it has recovered */
    VIEW_LATEST,    /* by the latest samples, for a job that is here now */
    VIEW_NODE_ONLY, /* settled, and only what has been measured of the node itself */
};

/* Whether the finding stands in the way of this runner's job. One that is recovering does not. */
bool finding_blocks(const struct finding *finding, const struct runner *runner);

/* Over the findings that count against the runner, or with NULL over all. It has no times. */
struct standing verdict_decide(const struct findings *findings, const struct runner *runner,
                               enum view view);
/* Keeps the time since which the verdict has stood. */
void standing_update(struct standing *standing, const struct findings *findings,
                     const struct runner *runner, struct moment now);
