/* Ending a Runner.Listener without costing a job. These block, and run in a child.
 *
 * The runner has no drain command. A signal fails the job that it is running, even in its last
 * hook, and loses one that it has acquired but not started. So the listener is paused first, and
 * ended only if it is then provably doing neither. */
#pragma once

#include <stdatomic.h>

#include "daemon/service/plan.h"

/* Memory that the daemon shares with the child that withdraws or restores a runner. */
struct progress {
    enum side _Atomic side;     /* the parent keeps it current, since an action may take a while */
    atomic_bool holds_listener; /* the listener is paused, so the completed hook may return */
    struct receipt receipt;
    bool has_receipt;
};

/* Returns 0 once the listener has exited. It is left running with -EBUSY if it may have a job or is
 * wanted again, and with -ETIMEDOUT if its job failed to end. */
int listener_end(const struct desired *desired, struct progress *progress);
