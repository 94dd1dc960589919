/* Whether a hold has taken full effect: no job runs on what it covers, and none can start there.
 * `hold` returns only then, since the operator's next step may be to unload the driver. */
#pragma once

#include "node/node.h"

struct drain {
    char *waiting;  /* what has yet to end, as in "the job on a to end"; or NULL */
    char *obstacle; /* why a job could still start, which no wait will change; or NULL */
};

struct drain drain_assess(struct node *node, const struct hold *hold);
void drain_done(struct drain *drain);
