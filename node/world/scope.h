/* Works out which GPUs are a runner's, and so which findings count against it. Each selection is
 * made twice, among the live GPUs and among the remembered ones, because a missing GPU shifts the
 * indices of those after it. */
#pragma once

#include "probes/facts.h"

void scope_update(struct world *world, struct runner *runner);
bool finding_touches(const struct world *world, const struct finding *finding,
                     const struct runner *runner);
