#include "daemon/repair/drain.h"

#include "checks/gpu/activity.h"
#include "common/log.h"
#include "common/quantity.h"
#include "daemon/repair/action.h"
#include "node/gpu-use/disturbance.h"
#include "node/sampling/sampler.h"
#include "node/world/samples.h"

/* After a drain was given up, the runners work for at least this long before the next. */
#define RESPITE_USEC USEC_PER_HOUR
/* A sound call of the driver is in state D too, but not in each of this many samples. */
#define STUCK_LOOKS 20
#define LOOK_PAUSE_USEC (250 * USEC_PER_MSEC)
/* A save of the state that takes less is not worth a word to the operator. */
#define SLOW_SAVE_USEC (2 * USEC_PER_SEC)

static bool is_uninterruptible(const struct holding *holding) {
    return holding->state == 'D';
}

/* Returns whether fresh samples show the node at rest, since a listener or a process may have
 * started after the last round. */
static bool is_drained(struct recovery *recovery) {
    struct node *node = recovery->node;
    struct world *world = node_world(node);
    struct subject subject = subject_of_node(world);
    const char *in_the_way =
        gpu_find_obstacle(node, &subject, (struct disturbance){.kind = DISTURBANCE_RESET});

    recovery->delay = in_the_way == obstacle_runner_at_work ? NULL : in_the_way;
    if (!recovery->delay || world_has_pods(world))
        recovery->blocked_usec = 0;
    else if (!recovery->blocked_usec)
        recovery->blocked_usec = now_usec();
    if (in_the_way || !node_is_settled(node)) {
        recovery->look_usec = now_usec();
        recovery->n_looks = 0;
        return false;
    }
    if (!node_has_reached(node, recovery->look_usec) || !node_discover(node, recovery->look_usec) ||
        !sample_refresh(world->samples[PROBE_holders], recovery->look_usec))
        return false;
    if (gpu_find_holder(&subject, is_uninterruptible) && ++recovery->n_looks < STUCK_LOOKS) {
        recovery->look_usec = now_usec() + LOOK_PAUSE_USEC;
        node_wake_at(node, recovery->look_usec);
        return false;
    }
    return true;
}

/* Returns false while the evidence is being saved. A node is repaired even if that fails. */
static bool save_evidence(struct recovery *recovery, enum repair_action kind) {
    static const char *const reasons[] = {[REPAIR_RESET] = "before a reset",
                                          [REPAIR_REBOOT] = "before a reboot",
                                          [REPAIR_COMMAND] = "before the recovery command"};

    if (recovery->has_evidence)
        return true;
    int r = evidence_save(recovery->evidence, reasons[kind], recovery->step_usec);

    if (r == -EINPROGRESS)
        return false;
    if (r < 0)
        TELL(recovery, "The evidence could not be saved: %s.", error_text(r));
    else
        TELL(recovery, "The evidence is in %s.", evidence_path(recovery->evidence));
    recovery->has_evidence = true;
    recovery->look_usec = now_usec();
    return true;
}

/* Gives the node and the Lease back. The runners then work for at least as long as they were out.
 */
static void give_up_drain(struct recovery *recovery, const char *reason) {
    recovery->respite_until_usec =
        now_usec() + MAX(RESPITE_USEC, usec_between(recovery->drain_usec, now_usec()));
    recovery->has_failed_drain = true;
    repair_give_up(recovery, reason);
}

/* Ends the drain once the wait that `delay` names has lasted for [recovery] timeout. */
static void limit_wait(struct recovery *recovery, uint64_t since_usec) {
    if (node_has_reached(recovery->node,
                         since_usec + repair_settings(recovery)->recovery.timeout_usec))
        give_up_drain(recovery, recovery->delay);
}

/* A job may hang and a pod may run for weeks. We end neither, so the drain must end. */
static void limit_drain(struct recovery *recovery) {
    uint64_t limit_usec = repair_settings(recovery)->recovery.drain_timeout_usec;

    if (!node_has_reached(recovery->node, recovery->drain_usec + limit_usec))
        return;
    _cleanup_free_ char *reason =
        xasprintf("%s after %s of draining", recovery->delay ?: obstacle_runner_at_work,
                  DURATION(limit_usec));

    give_up_drain(recovery, reason);
}

/* No action begins that a reboot could make us forget. An operator who has interrupted the command
 * by now gets none either. */
static void commit_once_saved(struct recovery *recovery, const struct repair_plan *plan) {
    if (store_is_durable(recovery->store, recovery->step_mark)) {
        if (!recovery->terms.is_attended || recovery->followed_usec > recovery->step_usec)
            action_commit(recovery, plan);
    } else if (node_has_reached(recovery->node, recovery->step_usec + SLOW_SAVE_USEC)) {
        recovery->delay = "the state cannot be saved";
        limit_wait(recovery, recovery->step_usec);
    }
}

void drain_step(struct recovery *recovery, const struct repair_plan *plan) {
    struct node *node = recovery->node;
    const struct world *world = node_world(node);

    if (repair_needs_lease(world->settings) && !world->cluster.has_lease) {
        if (recovery->step != STEP_QUEUED)
            repair_go_to(recovery, STEP_QUEUED);
        recovery->delay = "it does not have the cluster's Lease yet";
    } else if (recovery->step != STEP_DRAINING && recovery->step != STEP_SAVING) {
        TELL(recovery, "Draining the node.");
        repair_go_to(recovery, STEP_DRAINING);
    } else if (recovery->step == STEP_DRAINING) {
        recovery->drain_usec = recovery->drain_usec ?: recovery->step_usec;
        if (is_drained(recovery)) {
            recovery->has_evidence = false;
            repair_go_to(recovery, STEP_SAVING);
        } else if (recovery->blocked_usec) {
            limit_wait(recovery, recovery->blocked_usec);
        }
    } else if (save_evidence(recovery, plan->action) && is_drained(recovery)) {
        commit_once_saved(recovery, plan);
    } else if (recovery->delay) {
        repair_go_to(recovery, STEP_DRAINING);
    }
    /* The deadline holds until the action, since a job can also begin while evidence is saved. */
    if (recovery->drain_usec)
        limit_drain(recovery);
}
