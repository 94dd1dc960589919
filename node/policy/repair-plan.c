#include "node/policy/repair-plan.h"

bool repair_covers(const struct finding *finding, const char *gpu) {
    return finding->status == STATUS_FAIL && !finding->is_of_held_gpu &&
           (!*gpu || finding_is_of_gpu(finding, gpu));
}

uint64_t hive_of(const struct world *world, size_t gpu) {
    uint64_t hive = BIT(gpu);

    for (size_t i = 0; i < world->n_gpus; i++)
        if (gpus_share_hive(&world->gpus[gpu], &world->gpus[i]))
            hive |= BIT(i);
    return hive;
}

uint64_t first_of_each_hive(const struct world *world, uint64_t gpus) {
    for (size_t i = 0; i < world->n_gpus; i++)
        if (gpus & BIT(i))
            gpus &= ~hive_of(world, i) | BIT(i);
    return gpus;
}

/* Returns 0 for a finding that names no GPU. */
static uint64_t gpu_of(const struct world *world, const struct finding *finding) {
    int index = world_find_gpu(world, finding->gpu);

    return index >= 0 ? BIT(index) : 0;
}

static bool needs_reset(const struct finding *finding) {
    return finding->cure == CURE_RESET;
}

/* A leak is left out, since a reset may free memory whose teardown waits for a hung GPU. */
static bool is_beyond_reset(const struct finding *finding) {
    return finding->cure == CURE_REBOOT && !(finding->traits & TRAIT_OF_VRAM);
}

static bool reboot_may_cure(const struct finding *finding) {
    return finding->cure == CURE_RESET || finding->cure == CURE_REBOOT;
}

/* A latch that came back after a reboot does not call for the command. */
static bool calls_for_command(const struct finding *finding) {
    return finding->is_fresh_latch;
}

static bool has_cure(const struct finding *finding) {
    return finding->cure != CURE_NONE;
}

/* Plans `action` for the faults that pass the test, and plans nothing if there are none. */
static struct repair_plan gather(const struct repair_query *query, enum repair_action action,
                                 bool (*test)(const struct finding *finding)) {
    struct repair_plan plan = {.action = REPAIR_NOTHING};

    FOR_EACH(finding, query->findings->items, query->findings->count) {
        if (!repair_covers(finding, query->gpu) || !test(finding))
            continue;
        if (!plan.fault || finding->cure > plan.fault->cure)
            plan.fault = finding;
        plan.action = action;
        plan.sick |= gpu_of(query->world, finding);
        plan.has_latch |= finding->is_fresh_latch;
    }
    return plan;
}

/* A hive is not reset while any member has a fault that is worse, or is being reset already. That
 * holds also for a member that is held, or that the operator did not ask about. */
static uint64_t find_barred(const struct repair_query *query) {
    uint64_t barred = ~query->resettable;

    FOR_EACH(finding, query->findings->items, query->findings->count)
        if (finding->status == STATUS_FAIL && (finding->traits & TRAIT_OF_GPUS) &&
            (is_beyond_reset(finding) || finding->cure == CURE_DRIVER ||
             finding->cure == CURE_PERSON))
            barred |= gpu_of(query->world, finding) ?: UINT64_MAX;
    return barred;
}

static struct repair_plan plan_reset(const struct repair_query *query) {
    const struct world *world = query->world;
    struct repair_plan plan = gather(query, REPAIR_RESET, needs_reset);
    uint64_t barred = find_barred(query), sick = 0;

    /* If no fault names a GPU, any of them may be the sick one. */
    for (size_t i = 0; plan.fault && i < world->n_gpus; i++) {
        bool is_sick = plan.sick & BIT(i);

        if (!plan.sick)
            is_sick = !*query->gpu || streq(query->gpu, world->gpus[i].address);
        if (is_sick && !(hive_of(world, i) & barred))
            sick |= BIT(i);
    }
    plan.sick = sick;
    return sick ? plan : (struct repair_plan){.action = REPAIR_NOTHING};
}

static bool is_being_reset(const struct finding *finding) {
    return finding->cure == CURE_DRIVER;
}

struct repair_plan repair_plan(const struct repair_query *query) {
    struct repair_plan plan = gather(query, REPAIR_NOTHING, is_being_reset);
    bool needs_reboot = gather(query, REPAIR_REBOOT, is_beyond_reset).fault != NULL;

    /* If the node must reboot anyway, neither the driver's reset nor ours would gain anything. */
    if (plan.fault && !needs_reboot)
        return plan;
    plan = (struct repair_plan){.action = REPAIR_NOTHING};
    if (!needs_reboot || !query->may_reboot)
        plan = plan_reset(query);
    if (!plan.fault && query->may_reboot)
        plan = gather(query, REPAIR_REBOOT, reboot_may_cure);
    if (!plan.fault && query->may_run_command)
        plan = gather(query, REPAIR_COMMAND, calls_for_command);
    return plan.fault ? plan : gather(query, REPAIR_NOTHING, has_cure);
}
