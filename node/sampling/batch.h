/* Private to the sampler: one child that runs several probes in turn. */
#pragma once

#include "node/sampling/slot.h"

/* Takes over `slots`, a heap array. */
int batch_start(struct sampler *sampler, struct slot **slots, size_t count, bool takes_spare);
/* Stores the results if the child has them all or, with `even_some`, whichever it has. */
void batch_collect(struct batch *batch, bool even_some);

/* A spare is a child that is forked ahead, so that a hook need not wait for that. It is used once,
 * like any other, and so can be held to a deadline on its exit. It knows the world as of its fork.
 */
void batch_fork_spares(struct sampler *sampler);
void batch_drop_spares(struct sampler *sampler);
void batch_abandon(struct batch *batch);
pid_t batch_pid(const struct batch *batch);
