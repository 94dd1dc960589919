/* runner-health enroll: checks that a runner can run our hooks, and then writes its files.
 *
 * Every check comes before the first write, so a refusal leaves the runner as it was. With --all,
 * the command also has the daemon restart each runner, which puts the hooks in force. */
#include <stdio.h>

#include "cli/enroll/files.h"
#include "cli/report.h"
#include "cli/settings/mode.h"
#include "common/cgroup.h"
#include "common/file.h"
#include "probes/runner/listeners.h"

#define POLL_USEC (100 * USEC_PER_MSEC)
#define RESTART_LIMIT_USEC USEC_PER_MINUTE

static int find_hooks(struct enrolment *enrolment) {
    _cleanup_free_ char *script = path_find_helper(HOOK_STARTED_SCRIPT);

    if (!script)
        return complain(EXIT_USAGE, "cannot find " HOOK_STARTED_SCRIPT
                                    " beside this program or in ../libexec/runner-health");
    if (strpbrk(script, " \t\n\"'\\$%"))
        return complain(EXIT_USAGE,
                        "the runner cannot run a hook from a path with spaces or quotes in it: %s",
                        script);

    /* A hook that the runner cannot read would fail every job. */
    _cleanup_(credentials_return) int borrowed =
        credentials_borrow(&enrolment->runner->credentials);
    if (borrowed >= 0 && faccessat(AT_FDCWD, script, R_OK, AT_EACCESS) < 0)
        return complain(EXIT_USAGE, "%s cannot read %s; install runner-health where it can",
                        enrolment->account->user, script);
    enrolment->hook_folder = path_dirname(script);
    return 0;
}

/* Refuses a unit that is not this runner's, since stopping it would end another runner's job. */
static int check_unit(const struct enrolment *enrolment) {
    const struct config *config = node_config(enrolment->survey.node);
    const struct runner *runner = enrolment->runner;
    const struct unit_id *unit = &enrolment->unit;
    char cgroup[PATH_SIZE];
    struct unit_id own;

    FOR_EACH(section, config->runners, config->n_runners) {
        const struct assignment *named = section_find(section, setting_find("runner", "unit"));

        if (named && *unit->name && !unit->of_user && section != runner->section &&
            streq(named->value, unit->name))
            return complain(EXIT_USAGE,
                            "%s is the unit of runner %s; each runner needs one of its own",
                            unit->name, section->label);
    }
    if (*unit->name && runner->listener.pid > 0 &&
        process_read_cgroup((pid_t)runner->listener.pid, cgroup, sizeof(cgroup)) >= 0 &&
        unit_from_cgroup(cgroup, &own) && !unit_id_equal(&own, unit))
        return complain(EXIT_USAGE, "the runner is running in %s, not in %s", own.name, unit->name);
    return 0;
}

static int take_options(struct enrolment *enrolment) {
    const struct arguments *arguments = enrolment->arguments;
    const struct config *config = node_config(enrolment->survey.node);
    const struct section *own = enrolment->runner->section;
    const char *unit = arguments->unit ? arguments->unit : arguments->user_unit;
    _cleanup_free_ char *error = NULL;
    struct settings scratch;

    if (runner_has_host_folder(enrolment->runner) &&
        !looks_like_runner(enrolment->runner->directory))
        return complain(EXIT_USAGE,
                        "%s is not a runner's folder: it has neither bin/" LISTENER_NAME
                        " nor .runner",
                        arguments->operand);
    if (strpbrk(enrolment->runner->directory, "\"\n\r"))
        return complain(EXIT_USAGE, "the folder's path cannot be written in a config file");
    if (arguments->name && own && !streq(arguments->name, own->label))
        return complain(EXIT_USAGE, "it is already [runner %s], at %s", own->label, own->origin);
    if (arguments->name && !runner_name_is_valid(arguments->name))
        return complain(EXIT_USAGE,
                        "a name has up to %d letters, digits, dots, dashes and underscores",
                        RUNNER_NAME_SIZE - 1);
    if (arguments->name)
        COPY_STRING(enrolment->name, arguments->name);
    FOR_EACH(section, config->runners, config->n_runners)
        if (section != own && streq(section->label, enrolment->name))
            return complain(EXIT_USAGE,
                            "another runner is called %s, at %s; choose a name with --name",
                            enrolment->name, section->origin);

    if (unit && setting_assign(setting_find("runner", "unit"), unit, &scratch, &error) < 0)
        return complain(EXIT_USAGE, "%s", error);
    if (unit) {
        enrolment->unit =
            (struct unit_id){.of_user = !arguments->unit, .uid = enrolment->account->folder_owner};
        COPY_STRING(enrolment->unit.name, unit);
    }
    if (check_unit(enrolment) != 0)
        return EXIT_USAGE;
    if (streq(arguments->socket_path, DEFAULT_SOCKET_PATH))
        return 0;

    _cleanup_free_ char *here = *arguments->socket_path == '/' ? NULL : getcwd(NULL, 0);
    enrolment->socket_path =
        xasprintf("%s%s%s", here ? here : "", here ? "/" : "", arguments->socket_path);
    return strpbrk(enrolment->socket_path, " \t\n\"'\\$%")
               ? complain(EXIT_USAGE, "the socket's path must not hold spaces or quotes")
               : 0;
}

/* Finds a process in the runner's container, or gives pid 0. The measurement misses a listener
 * whose engine is unknown and whose path differs from the host's, so /proc is searched for one. */
static struct process_id find_process_inside(const struct runner *runner) {
    _cleanup_closedir_ DIR *proc = runner->stand_in.pid > 0 ? NULL : directory_open("/proc");
    char directory[PATH_SIZE];

    for (struct process process; proc && process_next(proc, &process);)
        if (streq(process.name, LISTENER_NAME) &&
            runner_program_directory((pid_t)process.id.pid, LISTENER_NAME, directory) >= 0 &&
            is_same_file_for(process.id, directory, runner->directory))
            return process.id;
    return runner->stand_in;
}

/* Refuses a runner in a container that could not reach our hooks, or that we could not take out. */
static int check_container(const struct enrolment *enrolment) {
    const struct runner *runner = enrolment->runner;
    _cleanup_free_ char *socket_folder =
        path_dirname(enrolment->socket_path ?: DEFAULT_SOCKET_PATH);
    const char *const needed[] = {
        runner_has_host_folder(runner) ? enrolment->account->real_directory : "",
        enrolment->hook_folder, socket_folder};
    struct process_id inside = find_process_inside(runner);
    _cleanup_text_ struct text missing = {0};

    if (inside.pid == 0)
        return 0;
    FOR_EACH(path, needed, ELEMENTSOF(needed))
        if (access(*path, F_OK) == 0 && !is_same_file_for(inside, *path, *path))
            text_join(&missing, " ", "-v %s:%s%s", *path, *path, path == needed ? "" : ":ro");
    if (missing.length > 0)
        complain(0,
                 "%s runs in a container that could not reach our hooks, so nothing was changed. "
                 "Add these mounts, and enroll it again: %s",
                 enrolment->name, missing.data);
    if (runner->cannot_be_held_back)
        complain(0,
                 "%s could not be taken out of service in its container, so nothing was "
                 "changed. " CONTAINER_ADVICE,
                 enrolment->name);
    return missing.length > 0 || runner->cannot_be_held_back ? EXIT_USAGE : 0;
}

static void note_workspace(struct enrolment *enrolment) {
    struct subject subject =
        subject_of_runner(node_world(enrolment->survey.node), enrolment->runner);
    _cleanup_free_ char *spelled = runner_workspace(&subject), *real = realpath(spelled, NULL);
    const char *workspace = real ?: spelled;

    if (!*subject.settings->runner.workspace &&
        !path_is_within(workspace, enrolment->account->real_directory))
        string_list_addf(
            &enrolment->limits,
            "Its workspace is outside its folder, so its files are not handed back. If it is the "
            "runner's alone, set workspace = %s under [runner %s].",
            workspace, enrolment->name);
}

static void note_rootless_engine(struct enrolment *enrolment) {
    static const char *const sockets[] = {"docker.sock", "podman/podman.sock"};
    const struct runner *runner = enrolment->runner;

    if (variables_get(&runner->variables, "DOCKER_HOST") ||
        variables_get(&runner->variables, "DOCKER_CONTEXT"))
        return;
    FOR_EACH(name, sockets, ELEMENTSOF(sockets)) {
        _cleanup_free_ char *path = xasprintf("/run/user/%u/%s", runner->credentials.uid, *name);

        if (access(path, F_OK) == 0)
            string_list_addf(
                &enrolment->limits,
                "Its user has a rootless engine that its .env does not name. If jobs use that, add "
                "DOCKER_HOST=unix://%s, or its containers are not cleaned.",
                path);
    }
}

static void note_container(struct enrolment *enrolment) {
    const struct runner *runner = enrolment->runner;

    if (!*enrolment->unit.name && runner->listener.pid > 0 && !runner_container_comes_back(runner))
        string_list_addf(&enrolment->limits,
                         "Its container %s, so after a fault something else must start it again.",
                         runner->container.is_removed_at_exit ? "is removed when it ends"
                                                              : "is not root's Docker's");
    if (runner_has_host_folder(runner))
        return;
    string_list_addf(
        &enrolment->limits,
        "Its folder is not on the host at the same path, so its files are not handed back "
        "or cleared away.");
    if (!enrolment_has_hooks_from_container(enrolment))
        string_list_addf(&enrolment->limits,
                         "If its .env does not outlive the container, give the next one "
                         "-e " HOOK_STARTED_VARIABLE "=%s/" HOOK_STARTED_SCRIPT
                         " -e " HOOK_COMPLETED_VARIABLE "=%s/" HOOK_COMPLETED_SCRIPT,
                         enrolment->hook_folder, enrolment->hook_folder);
}

/* Tells the operator what enrolment cannot do for this runner. */
static void find_limits(struct enrolment *enrolment) {
    if (runner_is_in_container(enrolment->runner)) {
        note_container(enrolment);
        return;
    }
    if (!*enrolment->unit.name)
        string_list_addf(
            &enrolment->limits,
            "It has no unit, so only a loop can bring it back after a fault: while runner-health "
            "wait %s || [ $? = 127 ]; do ./run.sh; done",
            enrolment->name);
    note_workspace(enrolment);
    note_rootless_engine(enrolment);
}

static int carry_out(struct enrolment *enrolment) {
    int status = enrolment_find_runner(enrolment);

    if (status == 0)
        status = take_options(enrolment);
    if (status == 0)
        status = find_hooks(enrolment);
    if (status == 0)
        status = check_container(enrolment);
    if (status != 0)
        return status;

    find_limits(enrolment);
    if (!unit_id_equal(&enrolment->unit, &enrolment->runner->unit))
        status = enrolment_edit_gate(enrolment, &enrolment->runner->unit, false);
    if (status == 0)
        status = enrolment_edit_env(enrolment, true);
    if (status == 0)
        status = enrolment_write_section(enrolment);
    if (status == 0)
        status = enrolment_edit_gate(enrolment, &enrolment->unit, true);
    return status;
}

/* How far `enroll --all` has got with putting a runner's hooks in force. */
enum hooks {
    HOOKS_READY,
    HOOKS_RESTARTING,
    HOOKS_RESTARTED,
    HOOKS_AFTER_JOB,
    HOOKS_WITHDRAWN,
    HOOKS_RESTART_BY_HAND,
};

static const struct {
    const char *name;   /* in JSON */
    const char *ending; /* of the line "Runner NAME is enrolled" */
} hooks_words[] = {
    [HOOKS_READY] = {.name = "ready", .ending = ""},
    [HOOKS_RESTARTING] = {.name = "restarting", .ending = ", and is still restarting"},
    [HOOKS_RESTARTED] = {.name = "restarted", .ending = ", and was restarted"},
    [HOOKS_AFTER_JOB] = {.name = "after_job", .ending = ", and will be restarted after its job"},
    [HOOKS_WITHDRAWN] = {.name = "withdrawn",
                         .ending = ", and is out of service; `runner-health status` says why"},
    [HOOKS_RESTART_BY_HAND] = {.name = "restart_by_hand",
                               .ending = ", but you must restart it between jobs: "},
};

/* What `enroll --all` keeps of each enrolment, whose measurement of the node is too large to keep.
 */
struct enrolled_runner {
    char name[RUNNER_NAME_SIZE];
    struct string_list changes, limits;
    bool restart_due;
    enum hooks hooks;
    char *why;           /* the restart must be done by hand; else NULL */
    json_t *description; /* for --json */
};

struct batch {
    struct enrolled_runner *runners;
    size_t count;
};

static void batch_done(struct batch *batch) {
    FOR_EACH(runner, batch->runners, batch->count) {
        string_list_done(&runner->changes);
        string_list_done(&runner->limits);
        free(runner->why);
        json_decref(runner->description);
    }
    free(batch->runners);
}

static int enroll_one(const struct arguments *given, const char *folder, struct batch *batch) {
    struct arguments arguments = *given;
    _cleanup_(enrolment_done) struct enrolment enrolment = {.arguments = &arguments};

    arguments.operand = folder;
    int status = carry_out(&enrolment);
    if (status != 0)
        return status;

    struct enrolled_runner *runner = ARRAY_APPEND(batch->runners, batch->count);
    COPY_STRING(runner->name, enrolment.name);
    runner->restart_due = enrolment_needs_restart(&enrolment);
    runner->description = enrolment_describe(&enrolment, true);
    runner->changes = enrolment.changes;
    runner->limits = enrolment.limits;
    enrolment.changes = enrolment.limits = (struct string_list){0};
    return 0;
}

/* The ids are paths, whose bytes must not be altered, so they do not go in a string_list. */
static int find_ids(const struct arguments *given, char ***ret, size_t *ret_count) {
    _cleanup_(survey_done) struct survey survey = {.needs_whole_config = true};
    struct arguments arguments = *given;

    arguments.only = check_name(CHECK_runner_env);
    int status = survey_run(&arguments, &survey);
    if (status != 0)
        return status;

    const struct world *world = node_world(survey.node);
    FOR_EACH(runner, world->runners, world->n_runners)
        if (!*(*runner)->pod)
            *ARRAY_APPEND(*ret, *ret_count) = xstrdup((*runner)->id);
    if (*ret_count == 0)
        return complain(EXIT_UNHEALTHY, "no runner was found, running or with a unit. Name its "
                                        "folder: runner-health enroll DIR");
    return 0;
}

/* A runner that cannot be enrolled does not stop the rest, which would stay unprotected. */
static int enroll_each(const struct arguments *arguments, struct batch *batch) {
    _cleanup_free_ char **ids = NULL;
    size_t count = 0;
    int status = find_ids(arguments, &ids, &count);

    FOR_EACH(id, ids, count) {
        status = enroll_one(arguments, *id, batch) ?: status;
        free(*id);
    }
    return status;
}

/* The daemon keeps the request, so nobody need wait for a job that takes hours. */
static void ask_for_restart(const struct arguments *arguments, struct enrolled_runner *runner) {
    _cleanup_json_ json_t *body = json_pack("{ss}", "runner", runner->name), *reply = NULL;
    int status = try_daemon(arguments, "/v1/restart", body, &reply);

    runner->hooks = status == 200 ? HOOKS_RESTARTING : HOOKS_RESTART_BY_HAND;
    if (status != 200)
        runner->why =
            xstrdup(status < 0 ? "the daemon is not running" : json_get_string(reply, "error"));
}

/* Says how far a restart has got by the runner's entry in the report, which may be NULL. */
static enum hooks follow_restart(const struct report_runner *runner) {
    if (!runner)
        return HOOKS_RESTARTING;
    if (runner->restart_pending)
        return runner->busy ? HOOKS_AFTER_JOB : HOOKS_RESTARTING;
    if (runner->listener_pid)
        return HOOKS_RESTARTED;
    if (streq(runner->state, "withdrawn") && (runner->held || runner->verdict == VERDICT_UNHEALTHY))
        return HOOKS_WITHDRAWN;
    return HOOKS_RESTARTING;
}

static void restart_all(const struct arguments *arguments, struct batch *batch) {
    uint64_t limit_usec = now_usec() + RESTART_LIMIT_USEC;

    FOR_EACH(runner, batch->runners, batch->count)
        if (runner->restart_due)
            ask_for_restart(arguments, runner);
    for (bool waits = true; waits && now_usec() < limit_usec; sleep_usec(POLL_USEC)) {
        _cleanup_report_ struct report report = {0};

        report_try_fetch(arguments, &report);
        waits = false;
        FOR_EACH(runner, batch->runners, batch->count) {
            if (runner->hooks == HOOKS_RESTARTING)
                runner->hooks = follow_restart(report_find_runner(&report, runner->name));
            waits |= runner->hooks == HOOKS_RESTARTING;
        }
    }
}

static void print_batch(const struct batch *batch, const char *mode, bool has_daemon) {
    FOR_EACH(runner, batch->runners, batch->count) {
        bool is_unchanged = runner->hooks == HOOKS_READY && runner->changes.count == 0;

        printf("Runner %s is enrolled%s%s.\n", runner->name,
               is_unchanged ? " already" : hooks_words[runner->hooks].ending, runner->why ?: "");
        print_lines("  ", &runner->changes);
        print_lines("  ", &runner->limits);
    }
    printf("The mode is %s.%s\n", mode,
           has_daemon ? ""
                      : " The daemon is not running. Start it with `systemctl enable --now "
                        "runner-health`.");
}

static void print_batch_as_json(const struct batch *batch, const char *mode, bool changed) {
    json_t *runners = json_array();

    FOR_EACH(runner, batch->runners, batch->count) {
        changed |= runner->changes.count > 0 || runner->restart_due;
        json_object_update_new(runner->description,
                               json_pack("{ss so}", "hooks", hooks_words[runner->hooks].name, "why",
                                         json_text(runner->why)));
        json_array_append(runners, runner->description);
    }

    _cleanup_json_ json_t *whole =
        json_pack("{ss sb so}", "mode", mode, "changed", changed, "runners", runners);
    print_json(whole);
}

static int enroll_all(const struct arguments *arguments, bool has_changed_mode) {
    _cleanup_json_ json_t *nothing = json_object(), *reply = NULL;
    _cleanup_(config_freep) struct config *config = NULL;
    _cleanup_(batch_done) struct batch batch = {0};
    int status = enroll_each(arguments, &batch);
    bool has_daemon = try_daemon(arguments, "/v1/reload", nothing, &reply) > 0;

    if (batch.count == 0 || load_config(arguments->config_path, &config) != 0)
        return status ?: EXIT_USAGE;
    restart_all(arguments, &batch);

    const char *mode = mode_name(config->settings.daemon.mode);
    if (arguments->json)
        print_batch_as_json(&batch, mode, has_changed_mode);
    else
        print_batch(&batch, mode, has_daemon);
    return status;
}

int command_enroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {.arguments = arguments};
    int status = 0;

    if (arguments->all == (arguments->operand != NULL))
        return complain(EXIT_USAGE, "enroll takes a runner's folder or container, or --all");
    if (arguments->all && (arguments->name || arguments->unit || arguments->user_unit))
        return complain(EXIT_USAGE,
                        "a name or a unit is one runner's; give its folder in place of --all");

    /* The mode is set first, so that no runner is acted on in another mode, however briefly. */
    if (arguments->mode)
        status = mode_set_for_enroll(arguments, &enrolment.changes);
    if (status != 0)
        return status;
    if (arguments->all)
        return enroll_all(arguments, enrolment.changes.count > 0);

    status = carry_out(&enrolment);
    if (status != 0)
        return status;
    return enrolment_summarise(&enrolment, true, enrolment_tell_daemon(&enrolment, "/v1/reload"));
}
