#include "daemon/repair/recovery.h"

#include "common/task.h"
#include "daemon/repair/action.h"
#include "daemon/repair/drain.h"
#include "daemon/repair/tunings.h"
#include "daemon/repair/unattended.h"
#include "node/gpu-use/disturbance.h"
#include "node/world/samples.h"

/* The command asks several times a second, and a restart of the daemon begins this time anew. */
#define LAPSE_USEC (10 * USEC_PER_SEC)

struct recovery *recovery_new(struct node *node, const struct store *store,
                              struct recorder *recorder, struct evidence *evidence) {
    struct recovery *recovery = xcalloc(1, sizeof(*recovery));

    recovery->node = node;
    recovery->store = store;
    recovery->recorder = recorder;
    recovery->evidence = evidence;
    return recovery;
}

void recovery_free(struct recovery *recovery) {
    if (!recovery)
        return;
    task_abandon(recovery->task);
    task_abandon(recovery->tuning_task);
    string_list_done(&recovery->lines);
    string_list_done(&recovery->tried.reset_gpus);
    free(recovery);
}

void recovery_give_attempts_back(struct recovery *recovery) {
    recovery->n_attempts = recovery->respite_until_usec = 0;
    if (recovery->step == STEP_IDLE)
        repair_forget_tried(recovery);
}

static void finish(struct recovery *recovery) {
    struct string_list *lines = &recovery->lines;

    recovery->is_repaired =
        outlook_describe_rest(recovery->node, &recovery->terms, &recovery->tried, lines);
    if (recovery->is_repaired) {
        string_list_addf(lines, "No fault is left.");
    } else if (recovery->has_attempt) {
        _cleanup_free_ char *detail =
            xasprintf("a fault is left. %s", lines->items[lines->count - 1]);

        repair_go_to(recovery, STEP_IDLE);
        repair_record(recovery, "failed", detail);
    }
    repair_go_to(recovery, STEP_IDLE);
}

/* Returns whether the repair is still wanted, and otherwise ends it. */
static bool goes_on(struct recovery *recovery, const struct repair_plan *plan) {
    const char *obstacle = outlook_find_obstacle(recovery->node, plan->action);

    if (recovery->terms.is_attended &&
        node_has_reached(recovery->node, recovery->followed_usec + LAPSE_USEC))
        obstacle = "its command has gone";
    else if (!recovery->terms.is_attended && !recovery->has_attempt &&
             !unattended_is_due(recovery, plan))
        obstacle = "the fault shows progress";
    if (obstacle)
        repair_give_up(recovery, obstacle);
    return !obstacle;
}

static void proceed(struct recovery *recovery, const struct repair_plan *plan) {
    if (plan->action != REPAIR_NOTHING) {
        if (goes_on(recovery, plan))
            drain_step(recovery, plan);
    } else if (recovery->step != STEP_RETURNING && node_is_recovering(recovery->node)) {
        repair_go_to(recovery, STEP_RETURNING);
    } else {
        finish(recovery);
    }
}

/* Returns whether a fault may yet end by itself after an action. A fault that rests on a test is
 * left out, since no test runs while the node is drained. */
static bool awaits_faults(const struct recovery *recovery) {
    const struct findings *findings = node_findings(recovery->node);
    uint64_t settled_usec = recovery->step_usec + repair_settings(recovery)->recovery.settle_usec;

    FOR_EACH(finding, findings->items, findings->count)
        if (repair_covers(finding, recovery->terms.gpu) && finding->is_fresh_latch &&
            finding->cure >= CURE_REBOOT)
            return false;
    FOR_EACH(finding, findings->items, findings->count)
        if (repair_covers(finding, recovery->terms.gpu) && !finding->costly &&
            !finding->is_fresh_latch &&
            (finding->is_mending || !node_has_reached(recovery->node, settled_usec)))
            return true;
    return false;
}

/* Returns whether a test has still to say if its fault is cured. */
static bool awaits_retest(const struct recovery *recovery) {
    const struct findings *findings = node_findings(recovery->node);

    FOR_EACH(finding, findings->items, findings->count)
        if (recovery->has_attempt && repair_covers(finding, recovery->terms.gpu) &&
            finding->costly && !finding->is_fresh_latch &&
            (finding->measured != STATUS_FAIL || finding->sampled_usec < recovery->step_usec))
            return true;
    return false;
}

static bool is_overdue(const struct recovery *recovery) {
    return node_has_reached(recovery->node,
                            recovery->step_usec + repair_settings(recovery)->recovery.timeout_usec);
}

static void measure(struct recovery *recovery, const struct repair_plan *plan) {
    struct node *node = recovery->node;

    if (node_world(node)->hold.is_set) {
        repair_give_up(recovery, obstacle_hold);
        return;
    }
    if (node_is_paused(node) || !node_is_settled(node) ||
        !node_measure(node, NULL, DEPTH_FULL, recovery->step_usec))
        return;
    if ((node_standing(node, NULL)->in_doubt ||
         (recovery->has_attempt && plan->action != REPAIR_RESET && awaits_faults(recovery))) &&
        !is_overdue(recovery))
        return;

    if (!recovery->has_shown_plan)
        outlook_describe_plan(node, &recovery->terms, &recovery->tried, &recovery->lines);
    recovery->has_shown_plan = true;
    if (!recovery->has_restored && repair_restore_tunings(recovery))
        return;
    if (plan->action != REPAIR_RESET && awaits_retest(recovery))
        repair_go_to(recovery, STEP_RETURNING);
    else
        proceed(recovery, plan);
}

/* The deep test and the runners' return are the same as after any fault, so we only wait for them.
 */
static void await_return(struct recovery *recovery, const struct repair_plan *plan) {
    struct node *node = recovery->node;
    const struct world *world = node_world(node);
    bool waits = node_now(node).usec < recovery->step_usec || awaits_retest(recovery);

    FOR_EACH(runner, world->runners, world->n_runners)
        waits |= (*runner)->stopped_by_us && (*runner)->placement.side == SIDE_AS_IS;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        waits |= gpu->is_out && !gpu->has_fault && !gpu_find_hold_obstacle(world, gpu);
    if (!waits || is_overdue(recovery))
        proceed(recovery, plan);
}

static void take_step(struct recovery *recovery) {
    if (!node_is_ready(recovery->node) || recovery->step == STEP_RESTORING)
        return;
    if (recovery->step == STEP_IDLE) {
        unattended_watch(recovery);
        return;
    }
    if (!recovery->terms.is_attended)
        recovery->terms = unattended_terms(repair_settings(recovery));

    struct repair_plan plan = outlook_plan(recovery->node, &recovery->terms, &recovery->tried);
    switch (recovery->step) {
    case STEP_MEASURING:
        measure(recovery, &plan);
        break;
    case STEP_RUNNING:
        action_run(recovery);
        break;
    case STEP_SETTLING:
        action_await_effect(recovery);
        break;
    case STEP_RETURNING:
        await_return(recovery, &plan);
        break;
    default:
        proceed(recovery, &plan);
    }
}

void recovery_update(struct recovery *recovery) {
    take_step(recovery);
    node_world(recovery->node)->has_failed_drain = recovery->has_failed_drain;
}
