/* The one answer to "may this GPU be disturbed?", for the built-in test and for site commands. */
#pragma once

#include "node/node.h"

struct disturbance {
    enum idle_extent extent; /* how far around the GPU there must be no work */
    bool is_ordered;         /* by an operator, who may test a GPU that is held or faulty */
    bool needs_hooks;        /* all who may be given the GPU must call our hook, which ends it */
    bool has_begun;          /* so only a new claim on the GPU counts */
};

/* Why not, or NULL if it may. */
const char *gpu_find_obstacle(struct node *node, const struct gpu *gpu,
                              struct disturbance disturbance);
