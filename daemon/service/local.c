/* The local orchestrator: ends a runner's listener, stops its unit, and starts that again. */
#include <signal.h>

#include "common/cgroup.h"
#include "common/file.h"
#include "common/product.h"
#include "daemon/service/listener.h"

/* After SIGKILL, the next listener may retry its session for four minutes and then exit. */
#define STAY_UP_USEC (10 * USEC_PER_MINUTE)
/* A listener that is still there this long after an interrupted ending was not ended. */
#define ENDING_LIMIT_USEC (30 * USEC_PER_SEC)
#define UNIT_JOB_LIMIT_USEC (45 * USEC_PER_SEC)

static void update_receipt(const struct desired *desired, struct receipt *receipt) {
    const struct runner *runner = desired->runner;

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
        return desired->out && runner->phase == JOB_NONE && !runner->ephemeral &&
               !receipt->withdrawn && desired->unit_state == SERVICE_RUNNING;
    /* An ephemeral runner takes no further job, and has its own tidying to do. */
    if (runner->phase == JOB_ENDING)
        return !runner->ephemeral && !runner->cleaning && (desired->out || desired->in_doubt);
    return desired->out &&
           (runner->phase == JOB_NONE || (!runner->ephemeral && !has_our_hook(runner)));
}

static bool should_restore(const struct desired *desired, const struct receipt *receipt) {
    const struct runner *runner = desired->runner;

    if (!desired->in || (runner && runner->listener.pid > 0))
        return false;
    /* Without a unit, it is its loop that starts it. */
    if (receipt->withdrawn)
        return *receipt->unit.name;
    if (!runner || !runner_is_enforced(runner) || runner->ephemeral || runner->phase != JOB_NONE ||
        desired->unit_state != SERVICE_ENDED)
        return false;
    return runner->settings.local.restart_dead || desired->now_usec < receipt->watch_until_usec;
}

static enum action plan(const struct desired *desired, struct receipt *receipt) {
    update_receipt(desired, receipt);
    if (should_withdraw(desired, receipt))
        return ACTION_WITHDRAW;
    return should_restore(desired, receipt) ? ACTION_RESTORE : ACTION_NONE;
}

static void intend(enum action action, const struct desired *desired, struct receipt *receipt) {
    receipt->acted_usec = desired->now_usec;
    if (action == ACTION_RESTORE && receipt->withdrawn)
        return;
    receipt->unit = desired->runner->unit;
    if (action == ACTION_RESTORE)
        return;
    receipt->withdrawn = true;
    receipt->listener = desired->runner->listener;
    receipt->paused = receipt->listener.pid > 0;
}

/* Starts a job for the unit, and waits until systemd has done it. */
static int run_unit_job(sd_bus *bus, const char *method, const char *unit) {
    _cleanup_(sd_bus_error_free) sd_bus_error error = SD_BUS_ERROR_NULL;
    uint64_t limit_usec = now_usec() + UNIT_JOB_LIMIT_USEC;
    int r = sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, method, &error,
                               NULL, "ss", unit, "replace");

    for (uint32_t job = 1; r >= 0 && job != 0; sleep_usec(job ? 20 * USEC_PER_MSEC : 0)) {
        _cleanup_message_ sd_bus_message *reply = NULL;

        r = now_usec() > limit_usec ? -ETIMEDOUT
                                    : bus_get(bus, unit, SYSTEMD_UNIT, "Job", "(uo)", &reply);
        if (r >= 0)
            r = sd_bus_message_read(reply, "(uo)", &job, NULL);
    }
    return MIN(r, 0);
}

static void reset_failed(sd_bus *bus, const char *unit) {
    sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, "ResetFailedUnit", NULL,
                       NULL, "s", unit);
}

/* Whether the unit has a listener or a worker that the daemon has not seen yet. */
static bool has_runner_process(const struct unit_id *unit) {
    _cleanup_closedir_ DIR *proc = opendir("/proc");
    char cgroup[PATH_SIZE];
    struct process process;
    struct unit_id own;

    file_take_shortage();
    while (proc && process_next(proc, &process))
        if ((streq(process.name, LISTENER_NAME) || streq(process.name, WORKER_NAME)) &&
            process_read_cgroup((pid_t)process.id.pid, cgroup, sizeof(cgroup)) >= 0 &&
            unit_from_cgroup(cgroup, &own) && unit_id_equal(&own, unit))
            return true;
    return !proc || file_take_shortage() < 0;
}

/* Someone else's stop must not become ours to undo. */
static bool is_stopping_or_stopped(sd_bus *bus, const char *unit) {
    char state[32];

    return bus_get_string(bus, unit, SYSTEMD_UNIT, "ActiveState", state, sizeof(state)) >= 0 &&
           (streq(state, "deactivating") || streq(state, "inactive") || streq(state, "failed"));
}

static int withdraw(const struct desired *desired, struct errand *errand) {
    struct receipt *receipt = &errand->receipt;
    const struct unit_id *unit = &receipt->unit;
    _cleanup_bus_ sd_bus *bus = NULL;
    int r = *unit->name ? bus_open(unit, &bus) : 0;

    /* Even without the bus the listener is ended: taking no job comes first. */
    if (receipt->listener.pid == 0)
        r = r < 0                                                                 ? r
            : is_stopping_or_stopped(bus, unit->name) || has_runner_process(unit) ? -EBUSY
                                                                                  : 0;
    else
        r = listener_end(desired, errand);
    if (r < 0) {
        receipt->withdrawn = false;
        return r;
    }
    /* Not sooner: a stop signals the listener, and may let a paused one go on.
     * And never with another runner in it. */
    if (!*unit->name || has_runner_process(unit))
        return 0;
    r = bus ? run_unit_job(bus, "StopUnit", unit->name) : -ENOTCONN;
    /* The stop can catch the runner's wrapper on its way out, and it then exits with 130. */
    if (r >= 0)
        reset_failed(bus, unit->name);
    return r;
}

static int restore(const struct desired *desired, struct receipt *receipt) {
    _cleanup_bus_ sd_bus *bus = NULL;
    enum service_state state;
    int r = bus_open(&receipt->unit, &bus);

    if (r >= 0)
        r = bus_get_service_state(bus, receipt->unit.name, &state);
    if (r < 0)
        return r;
    if (!receipt->withdrawn && state != SERVICE_ENDED)
        return -EBUSY;

    /* A unit that hit its start limit takes no start until this. */
    reset_failed(bus, receipt->unit.name);
    r = run_unit_job(bus, "StartUnit", receipt->unit.name);
    /* Otherwise the receipt stands until a listener is seen. */
    if (!desired->runner && (r >= 0 || r == -ENOENT))
        receipt->withdrawn = false;
    return r;
}

static int apply(enum action action, const struct desired *desired, struct errand *errand) {
    return action == ACTION_WITHDRAW ? withdraw(desired, errand)
                                     : restore(desired, &errand->receipt);
}

static void recover(struct receipt *receipt) {
    _cleanup_close_ int fd = receipt->paused ? process_open(receipt->listener) : -1;

    if (fd >= 0)
        pidfd_signal(fd, SIGCONT);
    receipt->paused = false;
}

const struct orchestrator orchestrator_local = {
    .name = "local",
    .timeout_usec = 3 * USEC_PER_MINUTE,
    .plan = plan,
    .intend = intend,
    .apply = apply,
    .recover = recover,
};
