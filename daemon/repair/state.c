#include "daemon/repair/state.h"

#include "common/log.h"

#define RECOVERY_MESSAGE_ID "47d9b0c2a85e4f13b6c1e93f5a20d784"

const char *const repair_step_names[] = {
    [STEP_IDLE] = "idle",       [STEP_MEASURING] = "measuring", [STEP_RESTORING] = "restoring",
    [STEP_QUEUED] = "queued",   [STEP_DRAINING] = "draining",   [STEP_SAVING] = "saving",
    [STEP_RUNNING] = "running", [STEP_SETTLING] = "settling",   [STEP_RETURNING] = "returning",
};

const struct settings *repair_settings(const struct recovery *recovery) {
    return node_world(recovery->node)->settings;
}

bool repair_needs_lease(const struct settings *settings) {
    return settings->kubernetes.enabled && settings->kubernetes.max_recovering > 0;
}

enum recovery_needs repair_needs(const struct recovery *recovery) {
    switch (recovery->step) {
    case STEP_RUNNING:
    case STEP_SETTLING:
        return RECOVERY_NEEDS_GPUS_LEFT_ALONE;
    case STEP_DRAINING:
    case STEP_SAVING:
        return RECOVERY_NEEDS_RUNNERS_OUT;
    case STEP_MEASURING:
    case STEP_RESTORING:
        /* After an action the node stays drained, since another may have to follow. */
        return recovery->has_attempt ? RECOVERY_NEEDS_RUNNERS_OUT : RECOVERY_NEEDS_NOTHING;
    default:
        return RECOVERY_NEEDS_NOTHING;
    }
}

void repair_go_to(struct recovery *recovery, enum step step) {
    struct world *world = node_world(recovery->node);

    recovery->step = step;
    recovery->step_usec = recovery->look_usec = now_usec();
    recovery->step_mark = store_mark(recovery->store);
    recovery->n_looks = 0;
    recovery->blocked_usec = 0;
    recovery->delay = NULL;
    if (step < STEP_QUEUED || step > STEP_SAVING)
        recovery->drain_usec = 0;
    recovery->has_attempt &= step != STEP_IDLE;
    world->cluster.wants_lease =
        repair_needs_lease(world->settings) && (step >= STEP_QUEUED || recovery->has_attempt);
    world->cluster.is_after_action = recovery->has_attempt && step < STEP_QUEUED;
    node_set_recovery_needs(recovery->node, repair_needs(recovery));
}

void repair_begin(struct recovery *recovery, const struct repair_terms *terms, enum step step) {
    string_list_done(&recovery->lines);
    recovery->lines = (struct string_list){0};
    recovery->id++;
    recovery->terms = *terms;
    recovery->obstacle = NULL;
    recovery->has_shown_plan = !terms->is_attended;
    recovery->has_restored = false;
    recovery->is_repaired = false;
    repair_go_to(recovery, step);
}

void repair_settle(struct recovery *recovery, uint64_t usec) {
    repair_go_to(recovery, STEP_SETTLING);
    recovery->settled_usec = recovery->step_usec + usec;
}

void repair_measure_again(struct recovery *recovery) {
    recovery->has_restored = false;
    repair_go_to(recovery, STEP_MEASURING);
}

void repair_give_up(struct recovery *recovery, const char *reason) {
    TELL(recovery, "The repair stops, since %s.", reason);
    log_warning("the repair stops, since %s", reason);
    repair_go_to(recovery, STEP_IDLE);
}

void repair_forget_tried(struct recovery *recovery) {
    string_list_done(&recovery->tried.reset_gpus);
    recovery->tried = (struct tried){0};
    recovery->has_failed_drain = false;
}

void repair_record(struct recovery *recovery, const char *event, const char *detail) {
    const struct action *action = &recovery->action;
    const char *name = repair_action_names[action->kind];
    struct history_record record = {
        .type = RECORD_RECOVERY,
        .recovery = {
            .event = event, .step = name, .detail = detail, .attempt = recovery->n_attempts}};

    log_fields(streq(event, "failed") ? LOG_ERR : LOG_WARNING,
               LOG_FIELDS("MESSAGE_ID", RECOVERY_MESSAGE_ID, "ACTION", event), "the %s%s %s: %s",
               action->kind == REPAIR_COMMAND ? "recovery " : "", name,
               streq(event, "would_run") ? "would run in enforce mode" : event, detail);
    if (*action->check) {
        record.recovery.check = action->check;
        record.recovery.cause = action->cause;
        record.recovery.gpus = action->gpus;
    }
    recorder_queue(recovery->recorder, &record);
    if (recovery->step != STEP_IDLE)
        TELL(recovery, "The %s %s: %s", name, event, detail);
}
