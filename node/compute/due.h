/* Decides which test each GPU is due for next. A test is due by the interval, after a job, to
 * repeat a failure, because an operator asks, or because something waits to return to service. A
 * runner that was out for a GPU's fault stays out until the deep test has run on its GPUs, and
 * under Kubernetes so does the GPU itself. Whether a due test may start is for schedule.c to say.
 */
#pragma once

#include "node/node.h"

struct want {
    uint64_t due_usec; /* USEC_NEVER if no test is wanted */
    enum test_kind kind;
    bool is_risky; /* the GPU has failed before, so the test runs alone and on an idle hive */
    bool is_by_operator;
};

/* Returns whether the daemon tests GPUs without being asked. */
bool testing_is_in_use(const struct node *node);
/* Returns whether gpu.compute has a latch on this GPU that passing a test would not end. */
bool gpu_is_latched(const struct node *node, const char *address);

/* Works out which runners and GPUs must wait for a deep test before they return to service. */
void returns_update(struct node *node);
struct want want_find(struct node *node, const struct subject *subject,
                      const struct gpu_record *record);
