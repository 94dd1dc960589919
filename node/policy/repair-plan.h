/* Chooses the least that can cure the present faults: a hive's reset, a reboot, or the operator's
 * command. The choice is pure and names only the next action. It is made again from new findings in
 * every pass, so a fault that passes or worsens during a drain changes what is done. */
#pragma once

#include "model/world.h"

enum repair_action {
    REPAIR_NOTHING,
    REPAIR_RESET,
    REPAIR_REBOOT,
    REPAIR_COMMAND,
};

/* Each mask here has a bit for each index into world->gpus. */
struct repair_query {
    const struct world *world;
    const struct findings *findings;
    const char *gpu;     /* only this GPU's faults and the whole node's count; empty for all */
    uint64_t resettable; /* the GPUs that we can and may reset */
    bool may_reboot, may_run_command;
};

struct repair_plan {
    enum repair_action action;
    /* The fault that the action is for. Without an action, the fault that most needs one, or NULL.
     */
    const struct finding *fault;
    uint64_t sick;  /* the GPUs whose faults the action is for */
    bool has_latch; /* one of those faults is latched */
};

struct repair_plan repair_plan(const struct repair_query *query);

/* Whether the finding is a fault that a repair of `gpu`, or of all if that is empty, is about. */
bool repair_covers(const struct finding *finding, const char *gpu);
/* Returns the mask of the GPUs that a reset of this one takes along, itself included. */
uint64_t hive_of(const struct world *world, size_t gpu);
/* Keeps only the first GPU of each hive in the mask. */
uint64_t first_of_each_hive(const struct world *world, uint64_t gpus);
