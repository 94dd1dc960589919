/* The commands that steer the daemon. */
#include <stdio.h>

#include "cli/control/change.h"
#include "cli/control/lift.h"
#include "common/quantity.h"
#include "config/gpu-list.h"
#include "hook/wait.h"

#define POLL_USEC (100 * USEC_PER_MSEC)
/* A shorter wait is not worth a word. */
#define SILENT_USEC USEC_PER_SEC
/* How long the daemon may be away, and how long a restarted runner has to show a listener. */
#define RECONNECT_USEC (30 * USEC_PER_SEC)
#define START_LIMIT_USEC USEC_PER_MINUTE

static char *name_subject(const struct arguments *arguments) {
    return arguments->gpu ? xasprintf("GPU %s", arguments->gpu)
                          : xstrdup(arguments->operand ?: "The node");
}

/* One look at the report. Returns an exit status, or KEEP_WAITING with what it waits for. */
#define KEEP_WAITING (-1)
typedef int report_test(const json_t *report, void *userdata, char **ret_awaited);

/* Polls, so that it outlasts a restart of the daemon. */
static int await_report(const struct arguments *arguments, report_test *test, void *userdata,
                        const char *goal) {
    uint64_t started_usec = now_usec(), answered_usec = started_usec;
    _cleanup_free_ char *awaited = xstrdup("the daemon"), *told = NULL;

    for (;; sleep_usec(POLL_USEC)) {
        _cleanup_json_ json_t *report = NULL;

        if (try_daemon(arguments, "/v1/status", NULL, &report) == 200) {
            int status = test(report, userdata, &awaited);

            if (status != KEEP_WAITING)
                return status;
            answered_usec = now_usec();
        }
        if (now_usec() - answered_usec > RECONNECT_USEC)
            return complain(EXIT_UNKNOWN, "the daemon has stopped answering; %s stays in force",
                            goal);
        if (now_usec() - started_usec >= arguments->timeout_usec)
            return complain(EXIT_UNHEALTHY, "gave up waiting for %s; %s stays in force", awaited,
                            goal);
        if (now_usec() - started_usec >= SILENT_USEC && !streq_ptr(told, awaited)) {
            complain(0, "waiting for %s", awaited);
            replace_string(&told, xstrdup(awaited));
        }
    }
}

/* The report's entry for the hold that the command names, or NULL. */
static const json_t *find_hold(const struct arguments *arguments, const json_t *report) {
    char gpu[PCI_ADDRESS_SIZE];

    if (arguments->gpu && pci_address_parse(arguments->gpu, gpu) >= 0)
        return json_array_find(json_object_get(report, "held_gpus"), "gpu", gpu);
    if (is_empty(arguments->operand))
        return json_object_get(report, "hold");
    return json_object_get(
        json_array_find(json_object_get(report, "runners"), "name", arguments->operand)
            ?: json_array_find(json_object_get(report, "removed_runners"), "name",
                               arguments->operand),
        "hold");
}

static int test_drained(const json_t *report, void *arguments, char **ret_awaited) {
    const json_t *hold = find_hold(arguments, report);

    if (!json_is_object(hold))
        return complain(EXIT_UNHEALTHY, "someone has lifted the hold");
    if (*json_get_string(hold, "obstacle"))
        return complain(
            EXIT_UNHEALTHY,
            "%s. Enroll it and restart it, or stop it between jobs. The hold stays in force",
            json_get_string(hold, "obstacle"));
    replace_string(ret_awaited, xstrdup(json_get_string(hold, "waiting")));
    return *json_get_string(hold, "waiting") ? KEEP_WAITING : 0;
}

int command_hold(const struct arguments *arguments) {
    _cleanup_free_ char *subject = name_subject(arguments);
    _cleanup_json_ json_t *reply = NULL;
    int status =
        post_change(arguments, "/v1/hold",
                    json_pack("{so so so}", "runner", json_text(arguments->operand), "gpu",
                              json_text(arguments->gpu), "reason", json_text(arguments->reason)),
                    &reply);
    const json_t *names = json_object_get(reply, "runners");

    if (status == 0)
        status = await_report(arguments, test_drained, (void *)arguments, "the hold");
    for (size_t i = 0;
         status == 0 && arguments->gpu && !arguments->json && i < json_array_size(names); i++)
        printf("Runner %s has that GPU, and is held with it.\n",
               json_string_value(json_array_get(names, i)));
    return status ?: conclude(arguments, reply, EXIT_HEALTHY, "%s is held.", subject);
}

int command_release(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL;
    int status = lift_without_daemon(arguments, "hold");

    if (status >= 0)
        return status;
    status = post_change(arguments, "/v1/release",
                         json_pack("{so so}", "runner", json_text(arguments->operand), "gpu",
                                   json_text(arguments->gpu)),
                         &reply);

    if (status != 0)
        return status;

    _cleanup_free_ char *verdict = describe_verdict(reply), *subject = name_subject(arguments);
    return conclude(arguments, reply, exit_status_of(json_get_string(reply, "verdict")),
                    "%s %s, and %sis %s", subject,
                    json_get_bool(reply, "released") ? "is released" : "had no hold of its own",
                    arguments->gpu ? "the node " : "", verdict);
}

static int test_runner_restarted(const json_t *runner, uint64_t idle_usec) {
    const char *name = json_get_string(runner, "name");

    if (json_get_bool(runner, "restart_pending"))
        return KEEP_WAITING;
    if (json_get_u64(runner, "listener_pid"))
        return 0;
    /* A fault that the restart itself cures takes a few samples to end. */
    if (json_get_bool(runner, "held") ||
        (idle_usec > START_LIMIT_USEC / 4 && !streq(json_get_string(runner, "verdict"), "healthy")))
        return complain(EXIT_UNHEALTHY, "%s is stopped, and stays so while it is %s", name,
                        json_get_bool(runner, "held") ? "held"
                                                      : json_get_string(runner, "verdict"));
    return idle_usec < START_LIMIT_USEC
               ? KEEP_WAITING
               : complain(EXIT_UNHEALTHY,
                          "%s is stopped and has not come back; see `runner-health status`", name);
}

struct restart {
    const json_t *names;
    uint64_t pending_usec; /* when one of them last had its old listener */
};

static int test_restarted(const json_t *report, void *userdata, char **ret_awaited) {
    struct restart *restart = userdata;
    const json_t *runner;
    int result = 0;
    size_t i;

    json_array_foreach(json_object_get(report, "runners"), i, runner) {
        const char *name = json_get_string(runner, "name");

        if (!json_array_has_string(restart->names, name))
            continue;
        if (json_get_bool(runner, "restart_pending"))
            restart->pending_usec = now_usec();

        int status = test_runner_restarted(runner, now_usec() - restart->pending_usec);
        if (status > 0)
            return status;
        if (status == KEEP_WAITING)
            replace_string(ret_awaited, json_get_bool(runner, "busy")
                                            ? xasprintf("the job on %s to end", name)
                                            : xasprintf("%s to restart", name));
        result = status ?: result;
    }
    return result;
}

int command_restart(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL;
    int status = post_change(arguments, "/v1/restart",
                             json_pack("{so}", "runner", json_text(arguments->operand)), &reply);
    const json_t *names = json_object_get(reply, "runners");

    if (status == 0)
        status = await_report(arguments, test_restarted, &(struct restart){names, now_usec()},
                              "the request");
    return status
               ?: conclude(arguments, reply, EXIT_HEALTHY, "Restarted %zu runner%s.",
                           json_array_size(names), plural(json_array_size(names)));
}

int command_wait(const struct arguments *arguments) {
    int status = wait_until_runnable(&(struct wait_options){
        arguments->socket_path, arguments->operand, arguments->timeout_usec});
    _cleanup_json_ json_t *result = json_pack("{sb}", "proceed", status == EXIT_HEALTHY);

    if (arguments->json)
        print_json(result);
    return status;
}

int command_ignore(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL;
    uint64_t usec;

    if (!arguments->duration || parse_duration(arguments->duration, &usec) < 0)
        return complain(EXIT_USAGE, "ignore needs --for and a time such as 4h. To overrule a check "
                                    "for good, set it under [checks].");

    int status =
        post_change(arguments, "/v1/ignore",
                    json_pack("{so so so so}", "check", json_text(arguments->operand), "gpu",
                              json_text(arguments->gpu), "for", json_text(arguments->duration),
                              "reason", json_text(arguments->reason)),
                    &reply);
    if (status != 0)
        return status;

    _cleanup_free_ char *ignored = xasprintf("%s%s%s", json_get_string(reply, "check"),
                                             arguments->gpu ? " on " : "", arguments->gpu ?: "");
    if (usec == 0)
        return conclude(arguments, reply, EXIT_HEALTHY, "%s is no longer ignored.", ignored);
    return conclude(arguments, reply, EXIT_HEALTHY, "%s is ignored until %s.", ignored,
                    json_get_string(reply, "until"));
}

int command_reload(const struct arguments *arguments) {
    _cleanup_json_ json_t *reply = NULL;
    int status = post_change(arguments, "/v1/reload", json_object(), &reply);

    return status ?: conclude(arguments, reply, EXIT_HEALTHY, "The configuration is reloaded.");
}
