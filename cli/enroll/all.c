/* enroll --all: every runner that is found, with its hooks put in force. */
#include <stdio.h>

#include "cli/enroll/enrolment.h"

#define POLL_USEC (100 * USEC_PER_MSEC)
#define RESTART_LIMIT_USEC USEC_PER_MINUTE

static int find_folders(const struct arguments *given, json_t *folders) {
    _cleanup_(survey_done) struct survey survey = {.needs_whole_config = true};
    struct arguments arguments = *given;

    arguments.only = check_name(CHECK_runner_env);
    int status = survey_run(&arguments, &survey);
    if (status != 0)
        return status;

    FOR_EACH(runner, survey.node->world.runners, survey.node->world.n_runners)
        if (!*(*runner)->pod)
            json_array_append_new(folders, json_string_nocheck((*runner)->id));
    return json_array_size(folders) > 0
               ? 0
               : complain(EXIT_UNHEALTHY, "no runner was found, running or with a unit. Name its "
                                          "folder: runner-health enroll DIR");
}

static int enroll_one(const struct arguments *given, const char *folder, json_t *results) {
    struct arguments arguments = *given;
    _cleanup_(enrolment_done) struct enrolment enrolment = {&arguments, .changes = json_array()};

    arguments.operand = folder;
    int status = enrolment_carry_out(&enrolment);
    if (status == 0)
        json_array_append_new(results, enrolment_describe(&enrolment, true));
    return status;
}

static void set_hooks(json_t *result, const char *state, const char *why) {
    json_object_update_new(result, json_pack("{ss so}", "hooks", state, "why", json_text(why)));
}

/* The daemon keeps the request, so nobody need wait for a job that takes hours. */
static void ask_for_restart(const struct arguments *arguments, json_t *result) {
    _cleanup_json_ json_t *body = json_pack("{ss}", "runner", json_get_string(result, "runner")),
                          *reply = NULL;

    if (!json_get_bool(result, "restart_due")) {
        set_hooks(result, "ready", NULL);
        return;
    }
    int status = try_daemon(arguments, "/v1/restart", body, &reply);
    if (status == 200)
        set_hooks(result, "restarting", NULL);
    else
        set_hooks(result, "restart_by_hand",
                  status < 0 ? "the daemon is not running" : json_get_string(reply, "error"));
}

/* Returns whether it is still worth waiting for. */
static bool follow_restart(json_t *result, const json_t *report) {
    const json_t *runner = json_array_find(json_object_get(report, "runners"), "name",
                                           json_get_string(result, "runner"));

    if (!streq(json_get_string(result, "hooks"), "restarting"))
        return false;
    if (json_get_bool(runner, "restart_pending")) {
        if (json_get_bool(runner, "busy"))
            set_hooks(result, "after_job", NULL);
    } else if (json_get_u64(runner, "listener_pid")) {
        set_hooks(result, "restarted", NULL);
    } else if (streq(json_get_string(runner, "state"), "withdrawn") &&
               (json_get_bool(runner, "held") ||
                streq(json_get_string(runner, "verdict"), "unhealthy"))) {
        set_hooks(result, "withdrawn", NULL);
    }
    return streq(json_get_string(result, "hooks"), "restarting");
}

static void restart_all(const struct arguments *arguments, json_t *results) {
    uint64_t limit_usec = now_usec() + RESTART_LIMIT_USEC;
    json_t *result;
    size_t i;

    json_array_foreach(results, i, result)
        ask_for_restart(arguments, result);
    for (bool waits = true; waits && now_usec() < limit_usec; sleep_usec(POLL_USEC)) {
        _cleanup_json_ json_t *report = NULL;

        try_daemon(arguments, "/v1/status", NULL, &report);
        waits = false;
        json_array_foreach(results, i, result)
            waits |= follow_restart(result, report);
    }
}

static void print_result(const json_t *result) {
    static const char *const endings[][2] = {
        {"restarted", ", and was restarted"},
        {"restarting", ", and is still restarting"},
        {"after_job", ", and will be restarted after its job"},
        {"withdrawn", ", and is out of service; `runner-health status` says why"},
        {"restart_by_hand", ", but you must restart it between jobs: "},
    };
    const char *ending = json_get_bool(result, "changed") ? "" : " already";

    for (size_t i = 0; i < ELEMENTSOF(endings); i++)
        if (streq(json_get_string(result, "hooks"), endings[i][0]))
            ending = endings[i][1];
    printf("Runner %s is enrolled%s%s.\n", json_get_string(result, "runner"), ending,
           json_get_string(result, "why"));
    print_lines("  ", json_object_get(result, "changes"));
    print_lines("  ", json_object_get(result, "limits"));
}

int enroll_all(const struct arguments *arguments, bool changed) {
    _cleanup_json_ json_t *folders = json_array(), *results = json_array(),
                          *nothing = json_object(), *reply = NULL;
    _cleanup_(config_freep) struct config *config = NULL;
    int status = find_folders(arguments, folders);
    const json_t *item;
    size_t i;

    /* One runner that cannot be enrolled does not leave the rest unprotected. */
    json_array_foreach(folders, i, item)
        status = enroll_one(arguments, json_string_value(item), results) ?: status;
    bool has_daemon = try_daemon(arguments, "/v1/reload", nothing, &reply) > 0;
    if (json_array_size(results) == 0 || load_config(arguments->config_path, &config) != 0)
        return status ?: EXIT_USAGE;
    restart_all(arguments, results);

    json_array_foreach(results, i, item) {
        changed |= json_get_bool(item, "changed") || json_get_bool(item, "restart_due");
        if (!arguments->json)
            print_result(item);
    }
    const char *mode = mode_name(config->settings.daemon.mode);
    _cleanup_json_ json_t *whole =
        json_pack("{ss sb sO}", "mode", mode, "changed", changed, "runners", results);
    if (arguments->json)
        print_json(whole);
    else
        printf("The mode is %s.%s\n", mode,
               has_daemon ? ""
                          : " The daemon is not running. Start it with `systemctl enable --now "
                            "runner-health`.");
    return status;
}
