/* unenroll, and retire, which is that for every runner and more. */
#include <stdio.h>

#include "cli/control/lift.h"
#include "cli/enroll/enrolment.h"
#include "common/file.h"

/* A folder that has been deleted leaves only its section, if any, to go by. */
static int find_deleted_runner(struct enrolment *enrolment) {
    struct arguments arguments = *enrolment->arguments;
    _cleanup_free_ char *error = NULL;
    struct settings wanted;

    arguments.only = check_name(CHECK_runner_env);
    if (setting_assign(setting_find("runner", "directory"), arguments.operand, &wanted, &error) < 0)
        return complain(EXIT_USAGE, "%s does not exist; give the absolute path that it had",
                        arguments.operand);

    enrolment->survey.needs_whole_config = true;
    int status = survey_run(&arguments, &enrolment->survey);
    if (status != 0)
        return status;
    COPY_STRING(enrolment->name, path_basename(wanted.runner.directory));
    FOR_EACH(runner, enrolment->survey.node->world.runners, enrolment->survey.node->world.n_runners)
        if (path_equal((*runner)->directory, wanted.runner.directory)) {
            enrolment->runner = *runner;
            enrolment->unit = (*runner)->unit.of_user ? (struct unit_id){0} : (*runner)->unit;
            COPY_STRING(enrolment->name, (*runner)->name);
        }
    return 0;
}

static int undo_files(struct enrolment *enrolment) {
    bool is_deleted = strchr(enrolment->arguments->operand, '/') &&
                      access(enrolment->arguments->operand, F_OK) < 0 && errno == ENOENT;
    int status = is_deleted ? find_deleted_runner(enrolment) : enrolment_find_runner(enrolment) ?: enrolment_edit_env(enrolment, false);

    if (status != 0 || !enrolment->runner)
        return status;
    return enrolment_edit_gate(enrolment, &enrolment->unit, false)
               ?: enrolment_remove_section(enrolment) ?: lift_runner_without_daemon(enrolment->arguments, enrolment->name);
}

int command_unenroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {arguments, .changes = json_array()};
    int status = undo_files(&enrolment);

    if (status != 0)
        return status;

    /* The daemon then starts the runner, if it had stopped it. */
    bool has_daemon = !enrolment.runner || (enrolment_tell_daemon(&enrolment, "/v1/reload") &&
                                            enrolment_tell_daemon(&enrolment, "/v1/release"));
    return enrolment_summarise(&enrolment, false, has_daemon);
}

static int undo_all_files(const struct arguments *arguments, json_t *changes) {
    _cleanup_(config_freep) struct config *config = NULL;
    int status = load_config(arguments->config_path, &config);

    for (size_t i = 0; config && i < config->n_runners; i++) {
        struct settings settings = config->settings;
        struct arguments own = *arguments;

        section_apply(&config->runners[i], &settings);
        _cleanup_free_ char *container =
            xasprintf(CONTAINER_PREFIX "%s", settings.runner.container);

        own.operand = *settings.runner.container ? container : settings.runner.directory;

        _cleanup_(enrolment_done) struct enrolment enrolment = {&own,
                                                                .changes = json_incref(changes)};
        status = (settings.runner.enrolled ? undo_files(&enrolment) : 0) ?: status;
    }
    return status;
}

/* The files go first, so that a runner which the daemon then starts has none of our hooks. The
 * daemon keeps its old settings, which it needs to put labels back. */
int command_retire(const struct arguments *arguments) {
    _cleanup_json_ json_t *changes = json_array(), *body = json_object(), *reply = NULL;
    const json_t *line;
    size_t i;

    /* A daemon that the socket must first start has to read them while they are there. */
    try_daemon(arguments, "/v1/status", NULL, &reply);
    json_decref(TAKE_PTR(reply));

    int status = undo_all_files(arguments, changes);
    status = call_daemon(arguments, "/v1/retire", body, &reply) ?: status;
    json_array_foreach(json_object_get(reply, "problems"), i, line)
        status = complain(EXIT_UNKNOWN, "%s", json_string_value(line));

    _cleanup_json_ json_t *result =
        json_pack("{sb sO}", "retired", status == 0, "changes", changes);
    if (arguments->json)
        print_json(result);
    json_array_foreach(arguments->json ? NULL : changes, i, line)
        puts(json_string_value(line));
    if (!arguments->json && status == 0)
        puts("No runner is enrolled, and all that we had done is undone.");
    return status;
}
