/* What is saved of policy, and of the holds. Runners go by the names that they have in that file.
 */
#pragma once

#include "node/policy/policy.h"

json_t *policy_save(const struct policy *policy, const struct world *world);
void policy_load(struct policy *policy, struct world *world, const json_t *saved);
