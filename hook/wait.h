/* Waits until the daemon says that a runner may start, in short requests so that a dead daemon is
 * noticed. `runner-health wait` and `runner-health-hook wait` share this code. */
#pragma once

#include "common/json.h"

struct wait_options {
    const char *socket_path;
    const char *runner;    /* NULL for the node, or its only runner */
    uint64_t timeout_usec; /* USEC_NEVER for none */
    bool is_gate;          /* do not wait; the daemon will start the caller's unit later */
    const char *pod_info;  /* optional: the folder for a pod's files */
};

/* Returns an exit status. A missing daemon lets the runner start, unless the runner was last
 * out for a hold or a latch. */
int wait_until_runnable(const struct wait_options *options);
