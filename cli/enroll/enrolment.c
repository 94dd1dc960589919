/* The steps that enroll and unenroll share. */
#include <stdio.h>

#include "cli/enroll/container.h"
#include "cli/enroll/enrolment.h"
#include "cli/enroll/env.h"
#include "common/file.h"

void enrolment_done(struct enrolment *enrolment) {
    survey_done(&enrolment->survey);
    free(enrolment->hook_folder);
    free(enrolment->socket_path);
    json_decref(enrolment->changes);
    json_decref(enrolment->limits);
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
        _cleanup_free_ char *other = enrolment_find_other_id(&enrolment->survey.node->world);

        status = other ? survey_one(enrolment, other) : 0;
    }
    if (status != 0)
        return status;

    struct world *world = &enrolment->survey.node->world;
    struct subject subject = subject_of_runner(world, world->runners[0]);
    enrolment->runner = subject.runner;
    enrolment->account = facts_account(&subject);
    enrolment->unit = subject.runner->unit;
    COPY_STRING(enrolment->name, subject.runner->name);
    enrolment_recall_wrapper(enrolment);
    if (runner_is_out_of_sight(subject.runner) && !subject.runner->section)
        return complain(EXIT_USAGE, "%s is neither a folder nor a container with a running runner",
                        operand);
    return enrolment->account
               ? 0
               : complain(EXIT_UNKNOWN, "cannot find out whose runner %s is", operand);
}

static int edit_env(struct enrolment *enrolment, bool adding) {
    const struct runner *runner = enrolment->runner;
    const struct variables *inherited = &runner->clues.inherited;
    _cleanup_free_ char *path = xasprintf("%s/.env", runner->directory);
    _cleanup_text_ struct text old = {0}, new = {0};
    int status = edit_read(path, &runner->credentials, &old);

    if (status != 0)
        return status;
    if (adding && memchr(old.data, '\0', old.length))
        return complain(EXIT_USAGE, "%s is not UTF-8 text; save it as that first", path);
    if (adding)
        env_add_hooks(&old,
                      &(struct env_hooks){enrolment->hook_folder,
                                          enrolment->socket_path,
                                          {variables_get(inherited, HOOK_STARTED_VARIABLE),
                                           variables_get(inherited, HOOK_COMPLETED_VARIABLE)}},
                      &new);
    else
        env_remove_hooks(&old, &new);

    enrolment->env_changed =
        new.length != old.length || memcmp(new.data, old.data, old.length) != 0;
    return enrolment->env_changed ? edit_file(path, &new, &runner->credentials, enrolment->changes)
                                  : 0;
}

int enrolment_edit_env(struct enrolment *enrolment, bool adding) {
    const struct runner *runner = enrolment->runner;

    if (runner_is_known_by_container(runner) && (runner->stand_in.pid == 0 || !*runner->directory))
        return complain(0, "the container of %s is down, so its .env is left as it is",
                        enrolment->name);
    if (runner_is_known_by_container(runner) && adding &&
        enrolment_has_hooks_from_container(enrolment))
        return 0;
    return runner_is_in_container(runner) ? enrolment_run_in_container(enrolment, edit_env, adding)
                                          : edit_env(enrolment, adding);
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
    return must(json_pack("{ss sb sb sO sb so sO*}", "runner", enrolment->name, "enrolled",
                          enrolled, "changed", json_array_size(enrolment->changes) > 0, "changes",
                          enrolment->changes, "restart_due", enrolment_needs_restart(enrolment),
                          "unit", json_text_or_null(enrolment->unit.name), "limits",
                          enrolment->limits));
}

void print_lines(const char *indent, const json_t *lines) {
    for (size_t i = 0; i < json_array_size(lines); i++)
        printf("%s%s\n", indent, json_string_value(json_array_get(lines, i)));
}

int enrolment_summarise(const struct enrolment *enrolment, bool enrolled, bool has_daemon) {
    _cleanup_json_ json_t *result = enrolment_describe(enrolment, enrolled);
    bool restart_due = enrolment_needs_restart(enrolment);

    if (enrolment->arguments->json) {
        print_json(result);
        return EXIT_HEALTHY;
    }
    print_lines("", enrolment->changes);
    printf("Runner %s is %s%s.\n", enrolment->name, enrolled ? "enrolled" : "not enrolled",
           json_get_bool(result, "changed") ? "" : "; nothing was changed");
    print_lines("", enrolment->limits);
    if (enrolled && !has_daemon)
        puts("The daemon is not running. Start it with `systemctl enable --now runner-health`.");
    if (!enrolled && !has_daemon && enrolment->runner->wrapper.pid > 0 &&
        enrolment->runner->listener.pid == 0)
        puts("Its container is paused. `docker restart` brings it back.");
    if (restart_due && enrolled && !*enrolment->unit.name &&
        !runner_is_in_container(enrolment->runner))
        puts("A restart is due before the hooks run. Stop the runner between jobs, and start it in "
             "that loop.");
    else if (restart_due && enrolled &&
             !(has_daemon && enrolment->runner->settings.local.enabled &&
               (*enrolment->unit.name || runner_container_comes_back(enrolment->runner))))
        puts("A restart is due before the hooks run. Restart it between jobs.");
    else if (restart_due && enrolled)
        printf("A restart is due before the hooks run. `runner-health restart %s` does it between "
               "jobs.\n",
               enrolment->name);
    else if (restart_due)
        puts("A restart is due. Until then the runner calls our hooks, which pass, so keep them "
             "installed.");
    return EXIT_HEALTHY;
}
