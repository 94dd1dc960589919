/* Follows a runner's job pods, and counts their GPUs as the runner's. Their faults then reach the
 * job and its record by the same paths as those of a runner's own GPUs. */
#pragma once

#include "model/world.h"

/* Call this after scope_update(), since it adds to the scope. */
void job_pods_update(struct world *world, struct runner *runner);
