/* The one answer to "may this GPU be disturbed?". Everything of ours that touches a GPU asks here:
 * probes, the built-in test, site commands and repairs. The answer comes from the
 * latest samples, so a caller that is about to start something refreshes them and asks again. */
#pragma once

#include "node/node.h"

enum disturbance_kind {
    /* Reading a GPU or opening its devices, which a job does not forbid. A queue may appear at any
     * moment, so the child that opens a device also looks for queues itself, just before. */
    DISTURBANCE_PROBE,
    /* Running work on the subject's GPU. */
    DISTURBANCE_TEST,
    /* Writing the performance level or the power cap of the subject's GPU. */
    DISTURBANCE_TUNING,
    /* A reset or a reboot. A reset ends every process that has /dev/kfd open, so the whole node
     * must be at rest, whichever GPU the subject names. */
    DISTURBANCE_RESET,
};

struct disturbance {
    enum disturbance_kind kind;

    /* For tuning, the runner whose hooks wait for the write; or NULL. Its job is no obstacle while
     * that is in a hook. */
    const struct runner *tidied_runner;

    /* The remaining members describe a test. */
    enum idle_extent extent; /* how far around the GPU there must be no work */
    bool is_by_operator;     /* an operator may test a GPU that is held or faulty */
    bool needs_hooks;        /* whoever may get the GPU must call our hook, which ends the test */
    bool has_begun;          /* the test is running, and gives way only to work or a claim */
};

/* The obstacles that callers tell from the rest, by their address. */
extern const char obstacle_other_test[], obstacle_hold[], obstacle_runner_at_work[];

/* Returns which hold covers the GPU, or NULL. */
const char *gpu_find_hold_obstacle(const struct world *world, const struct gpu *gpu);

/* Returns why the subject's GPU may not be disturbed in this way now, or NULL if it may. */
const char *gpu_find_obstacle(const struct node *node, const struct subject *subject,
                              struct disturbance disturbance);
