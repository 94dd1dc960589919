/* Leads a repair up to its action: takes the cluster's Lease, drains the node, and saves the
 * evidence. A reset pauses every GPU process, so only fresh samples can show the node at rest. */
#pragma once

#include "daemon/repair/state.h"

/* Goes as far as it can in this pass, and at the end commits the plan's action. */
void drain_step(struct recovery *recovery, const struct repair_plan *plan);
