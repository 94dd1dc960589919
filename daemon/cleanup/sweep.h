/* Clears away what a runner's finished jobs have left. A sweep looks, runs the remedies stage by
 * stage, looks again, and waits while VRAM falls. One begins when a job is over, and whenever a
 * sample shows something new. */
#pragma once

#include "daemon/daemon.h"

/* For node_options.more_probes. */
uint64_t sweeps_probes(const struct subject *subject);

/* Asks for a sweep that looks at or after `since_usec`, and returns whether that is through. */
bool sweep_request(struct daemon *daemon, struct runner *runner, uint64_t since_usec);
/* When the runner's remedies last changed something, or could have; USEC_NEVER while they are at
 * it. Pruning, for any runner, counts only with `in_background`. */
uint64_t sweep_quiet_since_usec(struct daemon *daemon, const struct runner *runner,
                                bool in_background);

/* Whether a remedy is still at work that no hook waits for. */
bool sweep_lingers(struct daemon *daemon, const struct runner *runner);

void sweeps_update(struct daemon *daemon);
void sweeps_done(struct daemon *daemon);
