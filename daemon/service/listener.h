/* Ending a Runner.Listener without costing a job. These block, and run in a child.
 *
 * The runner has no drain command. A signal fails the job that it is running, even in its last
 * hook, and loses one that it has acquired but not started. So the listener is paused first, and
 * ended only if it is then provably doing neither. */
#pragma once

#include "daemon/service/orchestrator.h"

/* 0: it has exited. -EBUSY: it was left running, since it may have a job or is wanted again.
 * -ETIMEDOUT: likewise, after its job failed to end. */
int listener_end(const struct desired *desired, struct errand *errand);
