#include "daemon/service/plan.h"

/* After SIGKILL, the next listener may retry its session for four minutes and then exit. */
#define STAY_UP_USEC (10 * USEC_PER_MINUTE)
/* A listener that is still there this long after an interrupted ending was not ended. */
#define ENDING_LIMIT_USEC (30 * USEC_PER_SEC)

static void update_receipt(const struct desired *desired, struct receipt *receipt) {
    const struct runner *runner = desired->runner;

    receipt->was_enabled =
        desired->unit_is_enabled || (receipt->was_enabled && !(runner && runner->listener.pid > 0));
    if (!receipt->withdrawn || !runner || runner->listener.pid == 0)
        return;
    if (process_id_equal(runner->listener, receipt->listener) &&
        desired->now_usec < receipt->acted_usec + ENDING_LIMIT_USEC)
        return;
    receipt->withdrawn = false;
    if (!process_id_equal(runner->listener, receipt->listener))
        receipt->watch_until_usec = desired->now_usec + STAY_UP_USEC;
}

/* A listener lacks our completed hook until its first restart after `enroll`. We must then watch
 * for the end of its job ourselves. */
static bool has_our_hook(const struct runner *runner) {
    return ends_with(variables_get(&runner->variables, HOOK_COMPLETED_VARIABLE) ?: "",
                     "/" HOOK_COMPLETED_SCRIPT);
}

static bool should_withdraw(const struct desired *desired, const struct receipt *receipt) {
    const struct runner *runner = desired->runner;

    if (!runner || !runner->settings.local.enabled)
        return false;
    /* A running unit without a listener is about to start the next one, so it is stopped. An
     * ephemeral runner is left alone: its wrapper may still be tidying up, and its next start must
     * pass the gate. */
    if (runner->listener.pid == 0)
        return desired->side == SIDE_OUT && !runner_live_job(runner) && !runner->ephemeral &&
               !receipt->withdrawn && desired->unit_state == SERVICE_RUNNING;
    /* An ephemeral runner takes no further job, and has its own tidying to do. We act on one only
     * in a container, whose wrapper would start the next listener at once. */
    if (job_is_ending(runner_live_job(runner))) {
        if (desired->side != SIDE_OUT && !desired->in_doubt)
            return false;
        if (runner->ephemeral)
            return runner->wrapper.pid > 0 && runner_starter(runner) != STARTER_UNIT;
        return !runner->cleaning;
    }
    return desired->side == SIDE_OUT &&
           (!runner_live_job(runner) || (!runner->ephemeral && !has_our_hook(runner)));
}

static bool should_restore(const struct desired *desired, const struct receipt *receipt) {
    const struct runner *runner = desired->runner;

    if (desired->side != SIDE_IN || (runner && runner->listener.pid > 0))
        return false;
    /* A runner that came from a loop is started by that loop. */
    if (receipt->withdrawn)
        return receipt_is_ours_to_start(receipt);
    if (!runner || !runner_is_tended(runner) || runner->ephemeral || runner_live_job(runner))
        return false;
    if (desired->unit_state == SERVICE_CRASHED)
        return desired->may_be_revived || runner->settings.local.restart_dead;
    /* To systemd, a listener that gave up on its session looks like one that was told to end. */
    return desired->unit_state == SERVICE_ENDED &&
           (runner->settings.local.restart_dead ||
            (desired->lacked_session && desired->now_usec < receipt->watch_until_usec));
}

enum action plan_action(const struct desired *desired, struct receipt *receipt) {
    update_receipt(desired, receipt);
    if (should_withdraw(desired, receipt))
        return ACTION_WITHDRAW;
    return should_restore(desired, receipt) ? ACTION_RESTORE : ACTION_NONE;
}

void plan_note_intent(enum action action, const struct desired *desired, struct receipt *receipt) {
    receipt->acted_usec = desired->now_usec;
    receipt->is_released = action == ACTION_RESTORE;
    if (action == ACTION_RESTORE && receipt->withdrawn)
        return;
    receipt->unit = desired->runner->unit;
    if (desired->unit_state == SERVICE_CRASHED && action == ACTION_RESTORE)
        receipt->watch_until_usec = desired->now_usec + STAY_UP_USEC;
    if (action == ACTION_RESTORE)
        return;
    receipt->withdrawn = true;
    receipt->listener = desired->runner->listener;
    receipt->paused = receipt->listener.pid > 0;
    receipt->wrapper = *receipt->unit.name ? (struct process_id){0} : desired->runner->wrapper;
    COPY_STRING(receipt->container_id, desired->runner->container.id);
}

/* The saved uid is null for a unit of the system's manager. */
static json_t *write_unit_uid(const struct field *field, const void *member) {
    const struct unit_id *unit = member;

    return unit->of_user ? json_integer(unit->uid) : json_null();
}

static void read_unit_uid(const struct field *field, void *member, const json_t *value,
                          bool same_boot) {
    struct unit_id *unit = member;

    unit->of_user = json_is_integer(value);
    unit->uid = (uid_t)json_integer_value(value);
}

static const struct field_type field_unit_uid = {.write = write_unit_uid, .read = read_unit_uid};

static const struct field receipt_fields[] = {
    FIELD(struct receipt, "withdrawn", withdrawn),
    FIELD(struct receipt, "unit", unit.name),
    FIELD_AS(&field_unit_uid, struct receipt, "unit_uid", unit),
    FIELD(struct receipt, "was_enabled", was_enabled),
    FIELD(struct receipt, "listener", listener, .flags = FIELD_THIS_BOOT),
    FIELD(struct receipt, "paused", paused, .flags = FIELD_THIS_BOOT),
    FIELD(struct receipt, "watch_until_usec", watch_until_usec, .flags = FIELD_THIS_BOOT),
    {0},
};

static const struct field wrapper_fields[] = {
    FIELD(struct receipt, "wrapper", wrapper, .flags = FIELD_THIS_BOOT),
    FIELD(struct receipt, "container", container_id, .flags = FIELD_THIS_BOOT),
    FIELD(struct receipt, "released", is_released, .flags = FIELD_THIS_BOOT),
    {0},
};

static json_t *write_receipt(const struct field *field, const void *member) {
    const struct receipt *receipt = member;

    if (!receipt->withdrawn && !receipt->paused && !receipt->watch_until_usec &&
        receipt->wrapper.pid == 0)
        return must(json_object());

    json_t *local = fields_write(receipt_fields, receipt);
    if (receipt->wrapper.pid > 0)
        fields_write_into(local, wrapper_fields, receipt);
    return must(json_pack("{so}", "local", local));
}

static void read_receipt(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    const json_t *local = json_object_get(value, "local");

    fields_load(receipt_fields, member, local, same_boot);
    fields_load(wrapper_fields, member, local, same_boot);
}

const struct field_type field_receipt = {.write = write_receipt, .read = read_receipt};
