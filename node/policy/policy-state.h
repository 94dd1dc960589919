/* Saves and loads what must outlive the daemon: faults, latches, holds and ignores. The saved form
 * refers to a runner by the name that it has in the same state file. */
#pragma once

#include "node/policy/policy.h"

json_t *policy_save(const struct policy *policy, const struct world *world);
void policy_load(struct policy *policy, struct world *world, const json_t *saved);

/* Removes all that is known of the GPU at this address, and returns what must follow that part. */
json_t *policy_take_gpu(struct policy *policy, const char *address);
/* Gives what policy_take_gpu() returned to the GPU at this address. */
void policy_put_gpu(struct policy *policy, struct world *world, const char *address,
                    const json_t *taken);
