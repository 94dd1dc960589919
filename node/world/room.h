/* Decides whether this node has room for each runner's next job pod.
 *
 * With containerMode: kubernetes, the hooks put a job's pod on its runner's node, and the kubelet
 * rejects it if too few GPUs are fit and free. Such a runner *lacks* the unfit GPUs: their faults
 * and holds count against it as if they were its own. A node that is merely full is left alone. */
#pragma once

#include "model/finding.h"
#include "model/world.h"

/* Sets each runner's job_pods.lacked_gpus. The findings must have been through policy. */
void room_update(struct world *world, const struct findings *findings);
