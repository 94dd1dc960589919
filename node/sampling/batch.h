/* Private to the sampler: one child that runs several probes in turn. */
#pragma once

#include "node/sampling/slot.h"

/* Takes over `slots`, a heap array. */
int batch_start(struct sampler *sampler, struct slot **slots, size_t count);
/* Stores the results if the child has them all. */
void batch_collect(struct batch *batch);
void batch_abandon(struct batch *batch);
pid_t batch_pid(const struct batch *batch);
