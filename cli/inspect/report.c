/* The commands that show a report: check, status and env. */
#include "node/view/report.h"

#include <stdio.h>

#include "cli/inspect/display.h"
#include "cli/survey.h"
#include "common/file.h"
#include "hook/require.h"

#define WATCH_USEC USEC_PER_SEC

static int measure(const struct arguments *arguments, json_t **ret) {
    _cleanup_(survey_done) struct survey survey = {0};
    int status = survey_run(arguments, &survey);

    if (status == 0)
        *ret = node_report(survey.node, &(struct viewer){0});
    return status;
}

static int show(const struct arguments *arguments, const json_t *report) {
    const json_t *judged = arguments->operand ? json_array_find(json_object_get(report, "runners"),
                                                                "name", arguments->operand)
                                              : report;

    if (!judged)
        return complain(EXIT_USAGE, "there is no runner \"%s\"", arguments->operand);
    if (!arguments->json)
        display_report(report, arguments->operand, arguments->all || arguments->only);
    else if (!arguments->watch)
        print_json(report);
    else if (json_dumpf(report, stdout, JSON_COMPACT) >= 0)
        putchar('\n');
    return exit_status_of(json_get_string(judged, "verdict"));
}

int command_check(const struct arguments *arguments) {
    _cleanup_json_ json_t *report = NULL;

    FOR_EACH(folder, arguments->runners, arguments->n_runners)
        if (access(*folder, X_OK) == 0 && !looks_like_runner(*folder))
            complain(0,
                     "%s has neither bin/" LISTENER_NAME " nor .runner; is it a runner's folder?",
                     *folder);
    return measure(arguments, &report) ?: show(arguments, report);
}

/* A terminal is redrawn. A pipe gets each report that differs from the last. */
static int watch(const struct arguments *arguments) {
    bool redraws = isatty(STDOUT_FILENO) && !arguments->json;
    _cleanup_json_ json_t *last = NULL;

    for (; fflush(stdout) == 0; sleep_usec(WATCH_USEC)) {
        _cleanup_json_ json_t *report = NULL;

        if (try_daemon(arguments, "/v1/status", NULL, &report) != 200) {
            json_decref(report);
            report = json_null();
        }
        if (!redraws && json_equal(report, last))
            continue;
        if (redraws)
            fputs("\033[H\033[2J", stdout);
        if (json_is_null(report))
            complain(0, "the daemon does not answer at %s", arguments->socket_path);
        else if (show(arguments, report) == EXIT_USAGE)
            return EXIT_USAGE;
        json_decref(last);
        last = TAKE_PTR(report);
    }
    return EXIT_UNKNOWN;
}

int command_status(const struct arguments *arguments) {
    _cleanup_json_ json_t *report = NULL;

    if (arguments->watch)
        return watch(arguments);
    return call_daemon(arguments, "/v1/status", NULL, &report) ?: show(arguments, report);
}

/* The runner that is named, else the one whose job this is, else the only one. */
static const json_t *choose_runner(const json_t *runners, const char *name) {
    _cleanup_free_ char *here = getcwd(NULL, 0);
    struct process listener = {0};
    const json_t *runner, *nearby = NULL;
    size_t i;

    if (name)
        return json_array_find(runners, "name", name);
    process_find_ancestor(getppid(), LISTENER_NAME, &listener, NULL);
    json_array_foreach(runners, i, runner) {
        if (listener.id.pid > 0 &&
            json_get_u64(runner, "listener_pid") == (uint64_t)listener.id.pid)
            return runner;
        if (streq_ptr(getenv("RUNNER_NAME"), json_get_string(runner, "name")) ||
            (here && !nearby && path_is_within(here, json_get_string(runner, "directory"))))
            nearby = runner;
    }
    return json_array_size(runners) == 1 ? json_array_get(runners, 0) : nearby;
}

int command_env(const struct arguments *arguments) {
    _cleanup_json_ json_t *report = NULL;
    const json_t *value;
    const char *name;

    if (arguments->sysroot || arguments->n_runners > 0 ||
        try_daemon(arguments, "/v1/status", NULL, &report) != 200) {
        json_decref(TAKE_PTR(report));

        struct arguments for_variables = *arguments;
        for_variables.only = check_name(CHECK_docker_engine);

        int status = measure(&for_variables, &report);
        if (status != 0)
            return status;
    }

    const json_t *runners = json_object_get(report, "runners"),
                 *runner = choose_runner(runners, arguments->operand);
    if (!runner && arguments->operand)
        return complain(EXIT_USAGE, "there is no runner \"%s\"", arguments->operand);
    if (!runner)
        return complain(EXIT_USAGE, json_array_size(runners)
                                        ? "this node has several runners; name one"
                                        : "no runner was found; give its folder with --runner");

    if (arguments->require)
        return require(arguments->require, json_object_get(runner, "env"), arguments->json);
    if (arguments->json)
        print_json(json_object_get(runner, "env"));
    else
        json_object_foreach(json_object_get(runner, "env"), name, value)
            printf("%s=%s\n", name, json_string_value(value) ?: "");
    return EXIT_HEALTHY;
}
