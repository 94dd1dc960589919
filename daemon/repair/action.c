#include "daemon/repair/action.h"

#include "common/log.h"
#include "common/task.h"
#include "daemon/repair/machine.h"

/* The driver logs a reset's success before the read returns, so this only covers our own delay. */
#define LOG_DELAY_USEC (2 * USEC_PER_SEC)

void action_choose(struct recovery *recovery, const struct repair_plan *plan) {
    const struct world *world = node_world(recovery->node);
    struct action *action = &recovery->action;
    uint64_t hive = plan->action == REPAIR_RESET
                        ? hive_of(world, (size_t)__builtin_ctzll(plan->sick))
                        : UINT64_MAX;
    _cleanup_free_ char *cause = finding_describe(plan->fault),
                        *gpus = outlook_list_gpus(world, plan->sick & hive),
                        *hives = outlook_list_gpus(world, first_of_each_hive(world, plan->sick));

    *action = (struct action){.kind = plan->action};
    COPY_STRING(action->check, plan->fault->check);
    COPY_STRING(action->cause, cause);
    COPY_STRING(action->gpus, gpus);
    COPY_STRING(action->hives, hives);
    for (size_t i = 0; plan->action == REPAIR_RESET && i < world->n_gpus; i++) {
        if (!(hive & BIT(i)))
            continue;
        struct member *member = &action->members[action->n_members++];

        COPY_STRING(member->address, world->gpus[i].address);
        member->last_reset_usec = machine_last_reset_usec(world, member->address);
        member->tuning = tuning_to_keep(world, &world->gpus[i]);
    }
}

void action_commit(struct recovery *recovery, const struct repair_plan *plan) {
    action_choose(recovery, plan);
    recovery->action.takes_attempt = !recovery->has_attempt;
    recovery->n_attempts += recovery->action.takes_attempt;
    recovery->has_attempt = true;
    recovery->has_failed_drain = false;
    recovery->attempted_wall_usec = node_now(recovery->node).wall_usec;
    recovery->command_succeeded = false;
    repair_record(recovery, "begins", recovery->action.cause);

    /* A child that an earlier reset has left in the driver must not keep the node from rebooting.
     */
    task_abandon(recovery->task);
    recovery->task = NULL;
    repair_go_to(recovery, STEP_RUNNING);
}

static int act_in_child(void *shared, void *userdata) {
    const struct recovery *recovery = userdata;
    const struct world *world = node_world(recovery->node);
    const struct action *action = &recovery->action;
    const char *const variables[] = {"RUNNER_HEALTH_CHECK",
                                     action->check,
                                     "RUNNER_HEALTH_CAUSE",
                                     action->cause,
                                     "RUNNER_HEALTH_GPUS",
                                     action->hives,
                                     NULL};

    if (action->kind == REPAIR_RESET)
        return machine_reset(world, action->members[0].address);
    if (action->kind == REPAIR_REBOOT)
        return machine_reboot(world);
    return command_run(&(struct command){.line = world->settings->recovery.command,
                                         .user = geteuid() == 0 ? "root" : "",
                                         .timeout_usec = world->settings->recovery.timeout_usec,
                                         .variables = variables},
                       shared);
}

/* After a reset that has not worked, KFD may stay locked for every GPU, so the whole node latches.
 */
static void fail_reset(struct recovery *recovery, const char *detail) {
    repair_record(recovery, "failed", detail);
    node_note_failed_reset(recovery->node, detail);
    repair_measure_again(recovery);
}

static void fail_reboot(struct recovery *recovery, const char *detail) {
    repair_record(recovery, "failed", detail);
    repair_give_up(recovery, "the node must be rebooted by hand");
}

static void end_command(struct recovery *recovery, const struct command_result *result, int error) {
    _cleanup_free_ char *detail =
        error < 0 ? xstrdup(error == -ETIME ? "it took too long" : error_text(error))
                  : xasprintf("exit status %u%s%s", result->exit_status,
                              *result->output ? ", " : "", result->output);

    recovery->command_succeeded = error == 0 && result->exit_status == 0;
    repair_record(recovery, recovery->command_succeeded ? "succeeded" : "failed", detail);
    repair_settle(recovery, repair_settings(recovery)->recovery.settle_usec);
}

/* The node's shutdown may end the child that asked for it, or keep the answer from that child. So
 * only a refusal counts as the failure of a reboot. */
static void on_acted(void *shared, int error, void *userdata) {
    struct recovery *recovery = userdata;
    enum repair_action kind = recovery->action.kind;

    if (kind == REPAIR_COMMAND)
        end_command(recovery, shared, error);
    else if (kind == REPAIR_RESET && error < 0)
        fail_reset(recovery, error == -ETIMEDOUT ? "it has not returned" : error_text(error));
    else if (kind == REPAIR_RESET)
        repair_settle(recovery, LOG_DELAY_USEC);
    else if (error < 0 && error != -ETIMEDOUT && error != -ECANCELED && error != -ECONNRESET)
        fail_reboot(recovery, error_text(error));
    else
        repair_settle(recovery, repair_settings(recovery)->recovery.timeout_usec);
}

static void note_tried(struct recovery *recovery) {
    FOR_EACH(member, recovery->action.members, recovery->action.n_members)
        if (!string_list_has(&recovery->tried.reset_gpus, member->address))
            string_list_addf(&recovery->tried.reset_gpus, "%s", member->address);
}

static void start_child(struct recovery *recovery) {
    struct task_spec spec = {.shared_size = sizeof(struct command_result),
                             .timeout_usec = repair_settings(recovery)->recovery.timeout_usec,
                             .run = act_in_child,
                             .on_done = on_acted,
                             .userdata = recovery};

    /* The child enforces the command's deadline, and exits only once the command has. Nothing may
     * touch the GPUs before that, so the task itself has in effect no deadline. */
    if (recovery->action.kind == REPAIR_COMMAND) {
        spec.timeout_usec = 365 * USEC_PER_DAY;
        spec.grace_usec = COMMAND_ENDING_USEC;
        node_expect_reset(recovery->node);
    }
    note_tried(recovery);
    task_start(node_event(recovery->node), &spec, &recovery->task);
}

static void call_off(struct recovery *recovery, const char *reason) {
    _cleanup_free_ char *detail = xasprintf("it was not begun, since %s", reason);

    repair_record(recovery, "failed", detail);
    repair_give_up(recovery, reason);
}

/* The action begins once the state says that it has, since it may take the node down. Until then a
 * hold or a change of mode still stops it. */
void action_run(struct recovery *recovery) {
    if (recovery->task)
        return;
    const char *obstacle = outlook_find_obstacle(recovery->node, recovery->action.kind);

    if (obstacle) {
        call_off(recovery, obstacle);
        recovery->n_attempts -= recovery->action.takes_attempt && recovery->n_attempts > 0;
    } else if (node_has_reached(recovery->node, recovery->step_usec + BRIEF_USEC)) {
        call_off(recovery, "the state could not be saved while the node was known to be at rest");
    } else if (store_is_durable(recovery->store, recovery->step_mark) &&
               recorder_is_idle(recovery->recorder)) {
        start_child(recovery);
    }
}

static const struct member *find_unconfirmed(const struct recovery *recovery) {
    const struct world *world = node_world(recovery->node);

    FOR_EACH(member, recovery->action.members, recovery->action.n_members)
        if (machine_last_reset_usec(world, member->address) <= member->last_reset_usec)
            return member;
    return NULL;
}

static void confirm_reset(struct recovery *recovery, bool is_late) {
    const struct member *unconfirmed = find_unconfirmed(recovery);

    if (!unconfirmed) {
        repair_record(recovery, "succeeded", "the kernel's log says so for each GPU of the hive");
        FOR_EACH(member, recovery->action.members, recovery->action.n_members)
            node_note_reset(recovery->node, member->address);
        repair_measure_again(recovery);
    } else if (is_late) {
        _cleanup_free_ char *detail =
            xasprintf("the kernel has logged no success for %s", unconfirmed->address);

        fail_reset(recovery, detail);
    }
}

void action_await_effect(struct recovery *recovery) {
    bool is_late = node_has_reached(recovery->node, recovery->settled_usec);

    if (recovery->action.kind == REPAIR_RESET) {
        confirm_reset(recovery, is_late);
    } else if (is_late && recovery->action.kind == REPAIR_REBOOT) {
        fail_reboot(recovery, "the node has not gone down");
    } else if (is_late) {
        if (recovery->command_succeeded)
            node_note_reboot(recovery->node);
        repair_go_to(recovery, STEP_IDLE);
    }
}

void action_resume(struct recovery *recovery, bool same_boot) {
    const struct settings *settings = repair_settings(recovery);
    enum repair_action kind = recovery->action.kind;

    note_tried(recovery);
    if (same_boot && kind == REPAIR_COMMAND) {
        if (recovery->step == STEP_RUNNING)
            repair_record(recovery, "failed", "it was ended with the daemon");
        repair_settle(recovery, settings->recovery.settle_usec);
    } else if (same_boot) {
        /* A reset or a shutdown goes on without the child that began it. */
        repair_settle(recovery, settings->recovery.timeout_usec);
    } else if (kind == REPAIR_COMMAND) {
        repair_go_to(recovery, STEP_IDLE);
    } else {
        repair_record(recovery, kind == REPAIR_REBOOT ? "succeeded" : "failed",
                      "the node has booted");
        recovery->tried.reboot = true;
        repair_measure_again(recovery);
    }
}
