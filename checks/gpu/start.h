/* Why the driver could not start a GPU. */
#pragma once

#include "checks/check.h"

struct start_failure {
    const struct kernel_event
        *cause; /* the first line that explains it; may be the failure's own */
    const char *advice;
    bool points_at_hardware;
};

/* `failure` is the first line with which the driver gave up on that GPU. */
struct start_failure start_explain(const struct kernel_history *history,
                                   const struct kernel_event *failure);
