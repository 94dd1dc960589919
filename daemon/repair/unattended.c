#include "daemon/repair/unattended.h"

#include "checks/gpu/activity.h"
#include "common/log.h"
#include "daemon/repair/action.h"
#include "daemon/repair/drain.h"

/* A node that has been well for this long gets its attempts back. */
#define FORGIVE_USEC USEC_PER_DAY

struct repair_terms unattended_terms(const struct settings *settings) {
    return (struct repair_terms){.may_reset = strstr(settings->recovery.steps, "reset") != NULL,
                                 .may_reboot = strstr(settings->recovery.steps, "reboot") != NULL};
}

/* Returns whether a fault that a reset can cure has shown no progress for latch_after. A teardown
 * makes progress while it frees VRAM, and a GPU on which a job still runs is not judged. */
static bool has_stalled(struct recovery *recovery) {
    struct world *world = node_world(recovery->node);
    const struct findings *findings = node_findings(recovery->node);
    uint64_t bytes = 0;
    bool has_fault = false;

    FOR_EACH(finding, findings->items, findings->count) {
        int index = world_find_gpu(world, finding->gpu);
        struct subject subject = subject_of_gpu(world, index < 0 ? NULL : &world->gpus[index]);

        if (!repair_covers(finding, "") || finding->cure != CURE_RESET ||
            (subject.gpu && gpu_has_job(world, subject.gpu, job_runs_steps)))
            continue;
        has_fault = true;
        if (subject.gpu && facts_gpu_vram(&subject))
            bytes = MAX(bytes, facts_gpu_vram(&subject)->used_bytes);
    }
    if (!has_fault)
        recovery->stalled_usec = 0;
    else if (!recovery->stalled_usec || (bytes > 0 && bytes < recovery->stalled_bytes))
        recovery->stalled_usec = node_now(recovery->node).usec;
    recovery->stalled_bytes = bytes ?: recovery->stalled_bytes;
    return has_fault &&
           node_has_reached(recovery->node,
                            recovery->stalled_usec + world->settings->daemon.latch_after_usec);
}

bool unattended_is_due(struct recovery *recovery, const struct repair_plan *plan) {
    return plan->action != REPAIR_NOTHING && (plan->has_latch || has_stalled(recovery));
}

static const char *find_unattended_obstacle(struct recovery *recovery, enum repair_action action) {
    if (recovery->n_attempts >= repair_settings(recovery)->recovery.attempts)
        return "its attempts are used up";
    if (!node_has_reached(recovery->node, recovery->respite_until_usec))
        return "the last drain was given up, so the runners work for an hour or more first";
    return outlook_find_obstacle(recovery->node, action);
}

void unattended_watch(struct recovery *recovery) {
    struct node *node = recovery->node;
    const struct standing *standing = node_standing(node, NULL);
    struct repair_terms terms = unattended_terms(repair_settings(recovery));
    struct repair_plan plan = outlook_plan(node, &terms, &recovery->tried);

    if (standing->verdict == VERDICT_HEALTHY &&
        node_now(node).wall_usec > recovery->attempted_wall_usec + FORGIVE_USEC)
        recovery->n_attempts = 0;
    if (!plan.fault && !standing->in_doubt && !node_is_paused(node))
        repair_forget_tried(recovery);
    if (plan.action == REPAIR_NOTHING)
        recovery->stalled_usec = 0;
    if (!unattended_is_due(recovery, &plan)) {
        recovery->obstacle = NULL;
        return;
    }

    const char *obstacle = find_unattended_obstacle(recovery, plan.action);
    if (!obstacle) {
        repair_begin(recovery, &terms, STEP_QUEUED);
        drain_step(recovery, &plan);
    } else if (obstacle != recovery->obstacle && obstacle == obstacle_mode) {
        action_choose(recovery, &plan);
        repair_record(recovery, "would_run", recovery->action.cause);
    } else if (obstacle != recovery->obstacle) {
        log_warning("the node is not repaired unattended: %s", obstacle);
    }
    recovery->obstacle = obstacle;
}
