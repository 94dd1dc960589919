#include "cli/enroll/enrolment.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"
#include "node/storage/state.h"
#include "probes/runner/listeners.h"

void enrolment_done(struct enrolment *enrolment) {
    survey_done(&enrolment->survey);
    free(enrolment->hook_folder);
    free(enrolment->socket_path);
    string_list_done(&enrolment->changes);
    string_list_done(&enrolment->limits);
}

bool is_same_file_for(struct process_id process, const char *path, const char *ours) {
    _cleanup_free_ char *theirs = xasprintf("/proc/%d/root%s", (int)process.pid, path);
    struct stat a, b;

    return stat(ours, &a) >= 0 && stat(theirs, &b) >= 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* If the world's only runner is running under another id than the operator gave, returns that id.
 */
static char *find_other_id(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct listener_facts *running = facts_listeners(&subject);
    const struct runner *runner = world->runners[0];

    for (size_t i = 0; running && runner->listener.pid == 0 && i < running->count; i++) {
        const struct listener *listener = &running->listeners[i];

        if (*listener->container.name &&
            (runner_has_host_folder(runner)
                 ? is_same_file_for(listener->id, listener->directory, runner->directory)
                 : streq(listener->container.name, runner_address(runner))))
            return xstrdup(listener->runner_id);
    }
    return NULL;
}

/* The few members of the daemon's state that lead into the container of a runner that is out. */
struct saved_runner {
    char folder[PATH_SIZE];
    struct process_id wrapper;
};

static const struct field local_receipt_fields[] = {
    FIELD(struct saved_runner, "wrapper", wrapper),
    {0},
};

static const struct field receipts_fields[] = {
    FIELD_GROUP("local", local_receipt_fields),
    {0},
};

static const struct field saved_runner_fields[] = {
    FIELD(struct saved_runner, "folder", folder),
    FIELD_GROUP("receipts", receipts_fields),
    {0},
};

/* A runner that is out has no listener, so its wrapper is the only process in its container that we
 * know. The daemon's state names that process. */
static void recall_wrapper(struct enrolment *enrolment) {
    _cleanup_free_ char *path =
        xasprintf("%s/" STATE_FILE, enrolment->arguments->state_dir ?: DEFAULT_STATE_DIR);
    struct runner *runner = enrolment->runner;
    _cleanup_json_ json_t *state = NULL;
    struct saved_runner saved = {0};

    state_read(path, &state);
    fields_read(saved_runner_fields, &saved,
                json_array_find(json_object_get(state, "runners"), "directory", runner->id));
    if (runner->listener.pid > 0 || !process_is_alive(saved.wrapper) ||
        process_read_credentials((pid_t)saved.wrapper.pid, &runner->credentials) < 0)
        return;
    runner->stand_in = runner->wrapper = saved.wrapper;
    if (runner_is_known_by_container(runner))
        COPY_STRING(runner->directory, saved.folder);
    else
        runner_note_container(runner, true);
}

static int survey_one(struct enrolment *enrolment, const char *id) {
    struct arguments arguments = *enrolment->arguments;
    char *runners[] = {(char *)id};

    arguments.runners = runners;
    arguments.n_runners = 1;
    arguments.only = check_name(CHECK_runner_env);
    survey_done(&enrolment->survey);
    enrolment->survey = (struct survey){.needs_whole_config = true};
    return survey_run(&arguments, &enrolment->survey);
}

int enrolment_find_runner(struct enrolment *enrolment) {
    const char *operand = enrolment->arguments->operand;
    bool is_container = !strpbrk(operand, "/:") && access(operand, F_OK) < 0;
    _cleanup_free_ char *id = xasprintf("%s%s", is_container ? CONTAINER_PREFIX : "", operand);
    int status = survey_one(enrolment, id);

    /* A folder may be run from a container, and a container may run a folder of the host. */
    if (status == 0) {
        _cleanup_free_ char *other = find_other_id(node_world(enrolment->survey.node));

        status = other ? survey_one(enrolment, other) : 0;
    }
    if (status != 0)
        return status;

    struct world *world = node_world(enrolment->survey.node);
    struct subject subject = subject_of_runner(world, world->runners[0]);
    enrolment->runner = subject.runner;
    enrolment->account = facts_account(&subject);
    enrolment->unit = subject.runner->unit;
    COPY_STRING(enrolment->name, subject.runner->name);
    recall_wrapper(enrolment);
    if (runner_is_out_of_sight(subject.runner) && !subject.runner->section)
        return complain(EXIT_USAGE, "%s is neither a folder nor a container with a running runner",
                        operand);
    return enrolment->account
               ? 0
               : complain(EXIT_UNKNOWN, "cannot find out whose runner %s is", operand);
}

bool enrolment_tell_daemon(const struct enrolment *enrolment, const char *route) {
    _cleanup_json_ json_t *body = json_pack("{ss}", "runner", enrolment->name), *reply = NULL;
    int status = try_daemon(enrolment->arguments, route, body, &reply);

    if (status > 200 && status != 404)
        complain(0, "the daemon says: %s", json_get_string(reply, "error"));
    return status > 0;
}

bool enrolment_needs_restart(const struct enrolment *enrolment) {
    const struct runner *runner = enrolment->runner;

    return runner && runner->listener.pid > 0 && (enrolment->env_changed || runner->env_changed);
}

json_t *enrolment_describe(const struct enrolment *enrolment, bool enrolled) {
    return must(json_pack("{ss sb sb so sb so so*}", "runner", enrolment->name, "enrolled",
                          enrolled, "changed", enrolment->changes.count > 0, "changes",
                          string_list_to_json(&enrolment->changes), "restart_due",
                          enrolment_needs_restart(enrolment), "unit",
                          json_text_or_null(enrolment->unit.name), "limits",
                          enrolled ? string_list_to_json(&enrolment->limits) : NULL));
}

static void print_restart_advice(const struct enrolment *enrolment, bool has_daemon) {
    const struct runner *runner = enrolment->runner;
    bool has_unit = *enrolment->unit.name;

    fputs("A restart is due before the hooks run. ", stdout);
    if (!has_unit && !runner_is_in_container(runner))
        puts("Stop the runner between jobs, and start it in that loop.");
    else if (has_daemon && runner->settings.local.enabled &&
             (has_unit || runner_container_comes_back(runner)))
        printf("`runner-health restart %s` does it between jobs.\n", enrolment->name);
    else
        puts("Restart it between jobs.");
}

int enrolment_summarise(const struct enrolment *enrolment, bool enrolled, bool has_daemon) {
    _cleanup_json_ json_t *result = enrolment_describe(enrolment, enrolled);
    bool restart_due = enrolment_needs_restart(enrolment);

    if (enrolment->arguments->json) {
        print_json(result);
        return EXIT_HEALTHY;
    }
    print_lines("", &enrolment->changes);
    printf("Runner %s is %s%s.\n", enrolment->name, enrolled ? "enrolled" : "not enrolled",
           enrolment->changes.count > 0 ? "" : "; nothing was changed");
    print_lines("", &enrolment->limits);
    if (enrolled && !has_daemon)
        puts("The daemon is not running. Start it with `systemctl enable --now runner-health`.");
    if (!enrolled && !has_daemon && enrolment->runner->wrapper.pid > 0 &&
        enrolment->runner->listener.pid == 0)
        puts("Its container is paused. `docker restart` brings it back.");
    if (restart_due && enrolled)
        print_restart_advice(enrolment, has_daemon);
    else if (restart_due)
        puts("A restart is due. Until then the runner calls our hooks, which pass, so keep them "
             "installed.");
    return EXIT_HEALTHY;
}
