/* The commands that steer the daemon: hold, release, restart, wait, clear, ignore and reload.
 *
 * The daemon keeps a request once it has accepted it. A command that waits for the effect only
 * watches the report, so interrupting the command undoes nothing. */
#include <stdio.h>

#include "cli/control/lift.h"
#include "cli/report.h"
#include "common/quantity.h"
#include "config/gpu-list.h"
#include "hook/wait.h"
#include "node/view/change.h"

#define POLL_USEC (100 * USEC_PER_MSEC)
/* A wait is announced only once it has lasted this long. */
#define SILENT_USEC USEC_PER_SEC
/* How long the daemon may fail to answer during a wait. */
#define RECONNECT_USEC (30 * USEC_PER_SEC)
/* How long a restarted runner has to show a listener. */
#define START_LIMIT_USEC USEC_PER_MINUTE

struct answer {
    json_t *json;
    struct change change;
};

static void answer_done(struct answer *answer) {
    fields_release(change_fields, &answer->change);
    json_decref(answer->json);
}

/* Asks for a change, and prints the problems that the daemon names in its answer. Takes over
 * `body`, and returns an exit status. */
static int post_change(const struct arguments *arguments, const char *route, json_t *body,
                       struct answer *ret) {
    int status = call_daemon(arguments, route, must(body), &ret->json);

    json_decref(body);
    ret->change.verdict = VERDICT_UNKNOWN;
    reply_read(change_fields, &ret->change, ret->json);
    FOR_EACH(problem, ret->change.problems.items, ret->change.problems.count)
        complain(0, "%s", *problem);
    return status;
}

/* Prints the answer for --json, and otherwise the text. Returns `status`. */
_printf_(4, 5) static int conclude(const struct arguments *arguments, const struct answer *answer,
                                   int status, const char *format, ...) {
    _cleanup_free_ char *text = XFORMAT(format);

    if (arguments->json)
        print_json(answer->json);
    else
        puts(text);
    return status;
}

/* A report_test returns an exit status, or KEEP_WAITING with what it waits for in *ret_awaited. */
#define KEEP_WAITING (-1)
typedef int report_test(const struct report *report, void *userdata, char **ret_awaited);

/* Waits until `test` gives an exit status. Polling lets the wait outlast a restart of the daemon.
 */
static int await_report(const struct arguments *arguments, report_test *test, void *userdata,
                        const char *goal) {
    uint64_t started_usec = now_usec(), answered_usec = started_usec;
    _cleanup_free_ char *awaited = xstrdup("the daemon"), *told = NULL;

    for (;; sleep_usec(POLL_USEC)) {
        _cleanup_report_ struct report report = {0};

        if (report_try_fetch(arguments, &report)) {
            int status = test(&report, userdata, &awaited);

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

/* Returns the report's entry for the hold that the command names, or NULL. */
static const struct report_hold *find_hold(const struct arguments *arguments,
                                           const struct report *report) {
    char gpu[PCI_ADDRESS_SIZE];

    if (arguments->gpu && pci_address_parse(arguments->gpu, gpu) >= 0)
        return report_find_gpu_hold(report, gpu);
    if (is_empty(arguments->operand))
        return &report->hold;

    const struct report_runner *runner = report_find_runner(report, arguments->operand);
    if (runner)
        return &runner->hold;
    FOR_EACH(removed, report->removed_runners, report->n_removed_runners)
        if (streq(removed->name, arguments->operand))
            return &removed->hold;
    return NULL;
}

static int test_drained(const struct report *report, void *arguments, char **ret_awaited) {
    const struct report_hold *hold = find_hold(arguments, report);

    if (!hold || hold->of == HELD_NOTHING)
        return complain(EXIT_UNHEALTHY, "someone has lifted the hold");
    if (*hold->obstacle)
        return complain(
            EXIT_UNHEALTHY,
            "%s. Enroll it and restart it, or stop it between jobs. The hold stays in force",
            hold->obstacle);
    replace_string(ret_awaited, xstrdup(hold->waiting));
    return *hold->waiting ? KEEP_WAITING : 0;
}

int command_hold(const struct arguments *arguments) {
    _cleanup_free_ char *words = change_describe_hold(arguments->operand, arguments->gpu);
    _cleanup_(answer_done) struct answer answer = {0};
    int status =
        post_change(arguments, "/v1/hold",
                    json_pack("{so so so}", "runner", json_text(arguments->operand), "gpu",
                              json_text(arguments->gpu), "reason", json_text(arguments->reason)),
                    &answer);

    if (status == 0)
        status = await_report(arguments, test_drained, (void *)arguments, "the hold");
    if (status != 0)
        return status;
    if (arguments->gpu && !arguments->json)
        FOR_EACH(name, answer.change.runners.items, answer.change.runners.count)
            printf("Runner %s has that GPU, and is held with it.\n", *name);
    return conclude(arguments, &answer, EXIT_HEALTHY, "%s", words);
}

int command_release(const struct arguments *arguments) {
    _cleanup_(answer_done) struct answer answer = {0};
    int status = lift_without_daemon(arguments, LIFT_HOLD);

    if (status >= 0)
        return status;
    status = post_change(arguments, "/v1/release",
                         json_pack("{so so}", "runner", json_text(arguments->operand), "gpu",
                                   json_text(arguments->gpu)),
                         &answer);
    if (status != 0)
        return status;

    _cleanup_free_ char *words =
        change_describe_release(&answer.change, arguments->operand, arguments->gpu);
    return conclude(arguments, &answer, exit_status_of(answer.change.verdict), "%s", words);
}

static int test_runner_restarted(const struct report_runner *runner, uint64_t idle_usec) {
    if (runner->restart_pending)
        return KEEP_WAITING;
    if (runner->listener_pid)
        return 0;
    /* A fault that the restart itself cures takes a few samples to end, so it gets some time. */
    if (runner->held || (idle_usec > START_LIMIT_USEC / 4 && runner->verdict != VERDICT_HEALTHY))
        return complain(EXIT_UNHEALTHY, "%s is stopped, and stays so while it is %s", runner->name,
                        runner->held ? "held" : verdict_name(runner->verdict));
    if (idle_usec < START_LIMIT_USEC)
        return KEEP_WAITING;
    return complain(EXIT_UNHEALTHY,
                    "%s is stopped and has not come back; see `runner-health status`",
                    runner->name);
}

struct restart {
    const struct string_list *names;
    uint64_t pending_usec; /* when any of those runners last had its old listener */
};

static int test_restarted(const struct report *report, void *userdata, char **ret_awaited) {
    struct restart *restart = userdata;
    int result = 0;

    FOR_EACH(runner, report->runners, report->n_runners) {
        if (!string_list_has(restart->names, runner->name))
            continue;
        if (runner->restart_pending)
            restart->pending_usec = now_usec();

        int status = test_runner_restarted(runner, now_usec() - restart->pending_usec);
        if (status > 0)
            return status;
        if (status == KEEP_WAITING) {
            replace_string(
                ret_awaited,
                xasprintf(runner->busy ? "the job on %s to end" : "%s to restart", runner->name));
            result = KEEP_WAITING;
        }
    }
    return result;
}

int command_restart(const struct arguments *arguments) {
    _cleanup_(answer_done) struct answer answer = {0};
    int status = post_change(arguments, "/v1/restart",
                             json_pack("{so}", "runner", json_text(arguments->operand)), &answer);
    struct restart restart = {.names = &answer.change.runners, .pending_usec = now_usec()};

    if (status == 0)
        status = await_report(arguments, test_restarted, &restart, "the request");
    if (status != 0)
        return status;
    return conclude(arguments, &answer, EXIT_HEALTHY, "Restarted %zu runner%s.",
                    answer.change.runners.count, plural(answer.change.runners.count));
}

int command_wait(const struct arguments *arguments) {
    int status = wait_until_runnable(&(struct wait_options){
        arguments->socket_path, arguments->operand, arguments->timeout_usec});
    _cleanup_json_ json_t *result = json_pack("{sb}", "proceed", status == EXIT_HEALTHY);

    if (arguments->json)
        print_json(result);
    return status;
}

static bool is_trouble(const struct report_finding *finding) {
    return finding->status == STATUS_WARN || finding->status == STATUS_FAIL;
}

static bool is_still_there(const struct report_finding *finding, const struct report *report) {
    FOR_EACH(other, report->findings, report->n_findings)
        if (is_trouble(other) && streq(other->check, finding->check) &&
            streq(other->subject, finding->subject))
            return true;
    return false;
}

/* The node's verdict leaves out held GPUs, so it would not show that one of them still fails. */
static void print_failures_of_held(const struct report *report) {
    FOR_EACH(finding, report->findings, report->n_findings)
        if (finding->status == STATUS_FAIL && report_find_gpu_hold(report, finding->subject))
            printf("The held GPU %s still fails %s: %s\n", finding->subject, finding->check,
                   finding->message);
}

int command_clear(const struct arguments *arguments) {
    _cleanup_(answer_done) struct answer answer = {0};
    _cleanup_report_ struct report before = {0}, after = {0};
    _cleanup_string_list_ struct string_list forgiven = {0};
    int status = arguments->accept ? -1 : lift_without_daemon(arguments, LIFT_LATCH);

    if (status >= 0)
        return status;
    status = report_fetch(arguments, &before);
    if (status == 0)
        status = post_change(arguments, "/v1/clear",
                             json_pack("{so so sb}", "check", json_text(arguments->operand), "gpu",
                                       json_text(arguments->gpu), "accept", arguments->accept),
                             &answer);
    if (status == 0)
        status = report_fetch(arguments, &after);
    if (status != 0)
        return status;

    /* A finding of another check may have ended meanwhile, but was not forgiven. */
    const char *only = arguments->accept ? NULL : arguments->operand;
    FOR_EACH(finding, before.findings, before.n_findings)
        if (is_trouble(finding) && !is_still_there(finding, &after) &&
            (!only || after_prefix(finding->check, only)))
            string_list_addf(&forgiven, "%s: %s: %s", finding->check, finding->subject,
                             finding->message);
    json_object_set_new(answer.json, "forgiven", string_list_to_json(&forgiven));
    if (!arguments->json) {
        print_lines("Forgiven: ", &forgiven);
        print_failures_of_held(&after);
    }

    _cleanup_free_ char *words = change_describe_clear(&answer.change);
    return conclude(arguments, &answer, EXIT_HEALTHY, "%s", words);
}

int command_ignore(const struct arguments *arguments) {
    _cleanup_(answer_done) struct answer answer = {0};
    uint64_t usec;

    if (!arguments->duration || parse_duration(arguments->duration, &usec) < 0)
        return complain(EXIT_USAGE, "ignore needs --for and a time such as 4h. To overrule a check "
                                    "for good, set it under [checks].");

    int status =
        post_change(arguments, "/v1/ignore",
                    json_pack("{so so so so}", "check", json_text(arguments->operand), "gpu",
                              json_text(arguments->gpu), "for", json_text(arguments->duration),
                              "reason", json_text(arguments->reason)),
                    &answer);
    if (status != 0)
        return status;

    _cleanup_free_ char *ignored = xasprintf("%s%s%s", answer.change.check,
                                             arguments->gpu ? " on " : "", arguments->gpu ?: "");
    if (usec == 0)
        return conclude(arguments, &answer, EXIT_HEALTHY, "%s is no longer ignored.", ignored);
    return conclude(arguments, &answer, EXIT_HEALTHY, "%s is ignored until %s.", ignored,
                    answer.change.until);
}

int command_reload(const struct arguments *arguments) {
    _cleanup_(answer_done) struct answer answer = {0};
    int status = post_change(arguments, "/v1/reload", json_object(), &answer);

    return status ?: conclude(arguments, &answer, EXIT_HEALTHY, "The configuration is reloaded.");
}
