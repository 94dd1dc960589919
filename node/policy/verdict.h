/* Adds findings up to a standing. Every verdict comes from here, so that the hooks, `status` and
 * the reports cannot disagree. */
#pragma once

#include "model/runner.h"

enum view {
    VIEW_SETTLED,   /* as policy has it: a fault lasts until it has recovered */
    VIEW_LATEST,    /* by the latest samples, for a job that is here now */
    VIEW_NODE_ONLY, /* settled, and only what has been measured of the node itself */
};

/* Whether the finding stands in the way of this runner's job. A fault that is recovering does not.
 */
bool finding_blocks(const struct finding *finding, const struct runner *runner);

/* Adds up the findings that count against the runner or, with NULL, all of them. The result's times
 * are not set. */
struct standing verdict_decide(const struct findings *findings, const struct runner *runner,
                               enum view view);
/* Both decide settled standings anew, and keep the time since which each verdict has stood: the
 * first the node's, and the second those of all the world's runners. */
void standing_update(struct standing *standing, const struct findings *findings, struct moment now);
void standings_update(struct runner *const *runners, size_t count, const struct findings *findings,
                      struct moment now);
