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

/* Without it, as before the first restart, the end of a job must be watched for. */
static bool has_our_hook(const struct runner *runner) {
    return ends_with(variables_get(&runner->variables, HOOK_COMPLETED_VARIABLE) ?: "",
                     "/" HOOK_COMPLETED_SCRIPT);
}

static bool should_withdraw(const struct desired *desired, const struct receipt *receipt) {
    const struct runner *runner = desired->runner;

    if (!runner || !runner->settings.local.enabled)
        return false;
    /* Its wrapper or systemd is about to start the next listener. An ephemeral runner's wrapper
     * may still be tidying up, and its next start is gated. */
    if (runner->listener.pid == 0)
        return desired->side == SIDE_OUT && !runner_live_job(runner) && !runner->ephemeral &&
               !receipt->withdrawn && desired->unit_state == SERVICE_RUNNING;
    /* An ephemeral runner takes no further job, and has its own tidying to do. But its container
     * would start the next at once. */
    if (job_is_ending(runner_live_job(runner)))
        return (runner->ephemeral ? runner->wrapper.pid > 0 && !*runner->unit.name
                                  : !runner->cleaning) &&
               (desired->side == SIDE_OUT || desired->in_doubt);
    return desired->side == SIDE_OUT &&
           (!runner_live_job(runner) || (!runner->ephemeral && !has_our_hook(runner)));
}

static bool should_restore(const struct desired *desired, const struct receipt *receipt) {
    const struct runner *runner = desired->runner;

    if (desired->side != SIDE_IN || (runner && runner->listener.pid > 0))
        return false;
    /* Otherwise it is its loop that starts it. */
    if (receipt->withdrawn)
        return receipt_is_ours_to_start(receipt);
    if (!runner || !runner_is_tended(runner) || runner->ephemeral ||
        runner_live_job(runner) != NULL || desired->unit_state != SERVICE_ENDED)
        return false;
    return runner->settings.local.restart_dead || desired->now_usec < receipt->watch_until_usec;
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
    if (action == ACTION_RESTORE)
        return;
    receipt->withdrawn = true;
    receipt->listener = desired->runner->listener;
    receipt->paused = receipt->listener.pid > 0;
    receipt->wrapper = *receipt->unit.name ? (struct process_id){0} : desired->runner->wrapper;
    COPY_STRING(receipt->container_id, desired->runner->container.id);
}
