/* A batch is one child that runs several probes in turn. Only the sampler uses this module.
 *
 * The child writes each result into memory that it shares with the parent. So the parent can take
 * what is finished, and move what has not begun to another child, while one probe hangs. */
#pragma once

#include "node/sampling/slot.h"

/* Takes over `slots`, a heap array. If no child can be started, each slot gets that error. */
void batch_start(struct sampler *sampler, struct slot **slots, size_t count);
/* Stores the results if the child has finished every probe. */
void batch_collect_if_done(struct batch *batch);
/* Stores the results so far if a newer sample is wanted of a probe that the child has finished.
 * A hook then need not wait for the slow probes that follow in a round's child. */
void batch_collect_if_awaited(struct batch *batch);
/* Kills the child, and frees the batch without storing anything more. */
void batch_abandon(struct batch *batch);
pid_t batch_pid(const struct batch *batch);
