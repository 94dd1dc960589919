#include "daemon/service/starter.h"

#include "common/file.h"
#include "daemon/service/container.h"

#define UNIT_JOB_LIMIT_USEC (45 * USEC_PER_SEC)

/* Starts a job for the unit, and waits until systemd has done it. */
static int run_unit_job(sd_bus *bus, const char *method, const char *unit) {
    _cleanup_(sd_bus_error_free) sd_bus_error error = SD_BUS_ERROR_NULL;
    uint64_t limit_usec = now_usec() + UNIT_JOB_LIMIT_USEC;
    int r = sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, method, &error,
                               NULL, "ss", unit, "replace");

    if (r < 0)
        return r;
    while (now_usec() <= limit_usec) {
        r = bus_get_job(bus, unit, NULL);
        if (r <= 0)
            return r;
        sleep_usec(20 * USEC_PER_MSEC);
    }
    return -ETIMEDOUT;
}

static void reset_failed(sd_bus *bus, const char *unit) {
    sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, "ResetFailedUnit", NULL,
                       NULL, "s", unit);
}

static bool is_listener_or_worker(const struct process *process) {
    return streq(process->name, LISTENER_NAME) || streq(process->name, WORKER_NAME);
}

/* RunnerService.js outlives a runsvc.sh that was killed, and goes on starting listeners. */
static bool is_or_starts_listener(const struct process *process) {
    _cleanup_text_ struct text arguments = {0};

    if (is_listener_or_worker(process))
        return true;
    return process_read_file((pid_t)process->id.pid, "cmdline", &arguments) >= 0 &&
           strlen(arguments.data) < arguments.length &&
           ends_with(arguments.data + strlen(arguments.data) + 1, "/RunnerService.js");
}

/* Whether the unit has such a process, which the daemon may not have seen yet. */
static bool has_process(const struct unit_id *unit, bool (*matches)(const struct process *)) {
    _cleanup_closedir_ DIR *proc = opendir("/proc");
    char cgroup[PATH_SIZE];
    struct process process;
    struct unit_id own;

    file_take_shortage();
    while (proc && process_next(proc, &process))
        if (process_read_cgroup((pid_t)process.id.pid, cgroup, sizeof(cgroup)) >= 0 &&
            unit_from_cgroup(cgroup, &own) && unit_id_equal(&own, unit) && matches(&process))
            return true;
    return !proc || file_take_shortage() < 0;
}

/* Someone else's stop must not become ours to undo. */
static bool is_stopping_or_stopped(sd_bus *bus, const char *unit) {
    char state[32];

    return bus_get_string(bus, unit, SYSTEMD_UNIT, "ActiveState", state, sizeof(state)) >= 0 &&
           (streq(state, "deactivating") || streq(state, "inactive") || streq(state, "failed"));
}

static int end_listener(const struct desired *desired, struct progress *progress) {
    int r = listener_end(desired, progress);

    if (r < 0)
        progress->receipt.withdrawn = false;
    return r;
}

static int unit_withdraw(const struct desired *desired, struct progress *progress) {
    struct receipt *receipt = &progress->receipt;
    const struct unit_id *unit = &receipt->unit;
    _cleanup_bus_ sd_bus *bus = NULL;
    int r = bus_open(unit, &bus);

    /* The listener is ended even without the bus, since taking no job comes first. */
    if (receipt->listener.pid > 0)
        r = listener_end(desired, progress);
    else if (r >= 0 &&
             (is_stopping_or_stopped(bus, unit->name) || has_process(unit, is_listener_or_worker)))
        r = -EBUSY;
    if (r < 0) {
        receipt->withdrawn = false;
        return r;
    }
    /* The unit is stopped only now, because a stop signals the listener and may let a paused one go
     * on. A unit that has another listener or a worker in it is not stopped at all. */
    if (has_process(unit, is_listener_or_worker))
        return 0;
    r = bus ? run_unit_job(bus, "StopUnit", unit->name) : -ENOTCONN;
    /* The stop can catch the runner's wrapper on its way out, and it then exits with 130. */
    if (r >= 0)
        reset_failed(bus, unit->name);
    return r;
}

static int unit_restore(const struct settings *settings, struct receipt *receipt) {
    _cleanup_bus_ sd_bus *bus = NULL;
    enum service_state state;
    int r = bus_open(&receipt->unit, &bus);

    if (r >= 0)
        r = bus_get_service_state(bus, receipt->unit.name, &state);
    if (r < 0)
        return r;
    if (!receipt->withdrawn && state != SERVICE_ENDED && state != SERVICE_CRASHED)
        return -EBUSY;
    if (!receipt->withdrawn && has_process(&receipt->unit, is_or_starts_listener))
        return -EALREADY;

    enum unit_choice choice = bus_get_unit_choice(bus, receipt->unit.name);
    if (choice == UNIT_MASKED || (choice == UNIT_DISABLED && receipt->was_enabled)) {
        receipt->withdrawn = false;
        return -ENOLINK;
    }

    /* systemd refuses to start a unit that has hit its start limit until that is reset. */
    reset_failed(bus, receipt->unit.name);
    return run_unit_job(bus, "StartUnit", receipt->unit.name);
}

static const char *container_find_obstacle(const struct runner *runner, bool has_waited) {
    if (runner->stopped_by_us || runner_container_comes_back(runner))
        return NULL;
    return "we could not start its container again";
}

static const char *loop_find_obstacle(const struct runner *runner, bool has_waited) {
    if (has_waited)
        return NULL;
    return "it has no unit and no `runner-health wait` loop, so nothing would start it again";
}

const struct starter_operations *starter_operations(enum starter starter) {
    static const struct starter_operations table[] = {
        [STARTER_LOOP] = {.withdraw = end_listener, .find_restart_obstacle = loop_find_obstacle},
        [STARTER_UNIT] = {.withdraw = unit_withdraw, .restore = unit_restore},
        [STARTER_CONTAINER] = {.withdraw = end_listener,
                               .restore = container_restore,
                               .find_restart_obstacle = container_find_obstacle},
    };

    return &table[starter];
}
