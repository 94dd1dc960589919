/* Saves a repair, and takes it up again after a restart or a reboot. recovery.h declares these
 * functions. */
#include "common/fields.h"
#include "daemon/repair/action.h"

static const struct field member_fields[] = {
    FIELD(struct member, "address", address),
    FIELD(struct member, "last_reset_usec", last_reset_usec),
    FIELD(struct member, "level", tuning.level, .flags = FIELD_THIS_BOOT),
    FIELD(struct member, "cap_watts", tuning.cap_watts, .flags = FIELD_THIS_BOOT),
    {0},
};

static const struct field repair_fields[] = {
    FIELD(struct recovery, "id", id),
    FIELD_ENUM(struct recovery, "step", step, repair_step_names),
    FIELD(struct recovery, "attended", terms.is_attended),
    FIELD(struct recovery, "gpu", terms.gpu),
    FIELD(struct recovery, "may_reset", terms.may_reset),
    FIELD(struct recovery, "may_reboot", terms.may_reboot),
    FIELD_ENUM(struct recovery, "action", action.kind, repair_action_names),
    FIELD(struct recovery, "check", action.check),
    FIELD(struct recovery, "cause", action.cause),
    FIELD(struct recovery, "gpus", action.gpus),
    FIELD_ARRAY(struct recovery, "members", action.members, action.n_members, member_fields),
    FIELD(struct recovery, "drain_usec", drain_usec, .flags = FIELD_THIS_BOOT),
    FIELD(struct recovery, "has_attempt", has_attempt),
    FIELD(struct recovery, "shown_plan", has_shown_plan),
    FIELD(struct recovery, "repaired", is_repaired),
    FIELD_STRING_LIST(struct recovery, "lines", lines),
    FIELD_STRING_LIST(struct recovery, "reset_gpus", tried.reset_gpus),
    FIELD(struct recovery, "rebooted", tried.reboot),
    {0},
};

static const struct field saved_fields[] = {
    FIELD(struct recovery, "attempts", n_attempts),
    FIELD(struct recovery, "attempted_usec", attempted_wall_usec),
    FIELD(struct recovery, "succeeded", command_succeeded, .flags = FIELD_THIS_BOOT),
    FIELD(struct recovery, "respite_until_usec", respite_until_usec, .flags = FIELD_THIS_BOOT),
    FIELD(struct recovery, "failed_drain", has_failed_drain),
    FIELD_GROUP("repair", repair_fields),
    {0},
};

/* The command's step, in the two flags that the state has had since before there were other
 * actions. */
struct command_step {
    bool is_running, is_under_way;
};

static const struct field command_step_fields[] = {
    FIELD(struct command_step, "running", is_running, .flags = FIELD_THIS_BOOT),
    FIELD(struct command_step, "under_way", is_under_way, .flags = FIELD_THIS_BOOT),
    {0},
};

json_t *recovery_save(const struct recovery *recovery) {
    json_t *saved = fields_write(saved_fields, recovery);
    bool is_command = recovery->action.kind == REPAIR_COMMAND;
    struct command_step step = {
        .is_running = is_command && recovery->step == STEP_RUNNING,
        .is_under_way = is_command && repair_needs(recovery) == RECOVERY_NEEDS_GPUS_LEFT_ALONE,
    };

    fields_write_into(saved, command_step_fields, &step);
    return saved;
}

void recovery_load(struct recovery *recovery, const json_t *object, bool same_boot) {
    struct command_step command = {0};

    fields_load(saved_fields, recovery, object, same_boot);
    fields_load(command_step_fields, &command, object, same_boot);
    if (command.is_under_way) {
        recovery->action.kind = REPAIR_COMMAND;
        recovery->step = command.is_running ? STEP_RUNNING : STEP_SETTLING;
        recovery->has_attempt = true;
    }
    recovery->followed_usec = now_usec();
    if (recovery->step != STEP_IDLE && !same_boot && !recovery->has_attempt)
        TELL(recovery, "The repair stops, since the node has booted before it could act.");

    if (recovery->step == STEP_RUNNING || recovery->step == STEP_SETTLING)
        action_resume(recovery, same_boot);
    else if (recovery->step == STEP_IDLE || (!same_boot && !recovery->has_attempt))
        repair_go_to(recovery, STEP_IDLE);
    else if (recovery->step == STEP_RETURNING ||
             (recovery->step >= STEP_QUEUED && !recovery->has_attempt))
        repair_go_to(recovery, recovery->step == STEP_SAVING ? STEP_DRAINING : recovery->step);
    else
        repair_measure_again(recovery);
}
