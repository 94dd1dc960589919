/* runner-health unenroll and retire. Unenroll removes the files that enroll wrote for one runner.
 * Retire does so for all runners, and has the daemon undo its stops, labels and taints. */
#include <stdio.h>

#include "cli/control/lift.h"
#include "cli/enroll/files.h"
#include "common/file.h"

/* Finds a runner whose folder was deleted, by its config section. The enrolment is left without a
 * runner if there is no such section. */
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

    const struct world *world = node_world(enrolment->survey.node);
    FOR_EACH(runner, world->runners, world->n_runners)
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
    int status = is_deleted ? find_deleted_runner(enrolment) : enrolment_find_runner(enrolment);

    if (status != 0 || !enrolment->runner)
        return status;
    if (!is_deleted)
        status = enrolment_edit_env(enrolment, false);
    if (status == 0)
        status = enrolment_edit_gate(enrolment, &enrolment->unit, false);
    if (status == 0)
        status = enrolment_remove_section(enrolment);
    if (status == 0)
        status = lift_runner_without_daemon(enrolment->arguments, enrolment->name);
    return status;
}

int command_unenroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {.arguments = arguments};
    int status = undo_files(&enrolment);

    if (status != 0)
        return status;

    /* The reload and the release make the daemon start the runner, if it had stopped it. */
    bool has_daemon = !enrolment.runner || (enrolment_tell_daemon(&enrolment, "/v1/reload") &&
                                            enrolment_tell_daemon(&enrolment, "/v1/release"));
    return enrolment_summarise(&enrolment, false, has_daemon);
}

static int undo_all_files(const struct arguments *arguments, struct string_list *changes) {
    _cleanup_(config_freep) struct config *config = NULL;
    int status = load_config(arguments->config_path, &config);

    for (size_t i = 0; config && i < config->n_runners; i++) {
        struct settings settings = config->settings;
        struct arguments own = *arguments;

        section_apply(&config->runners[i], &settings);
        _cleanup_free_ char *container =
            xasprintf(CONTAINER_PREFIX "%s", settings.runner.container);

        own.operand = *settings.runner.container ? container : settings.runner.directory;

        _cleanup_(enrolment_done) struct enrolment enrolment = {.arguments = &own};
        if (settings.runner.enrolled)
            status = undo_files(&enrolment) ?: status;
        FOR_EACH(line, enrolment.changes.items, enrolment.changes.count)
            string_list_addf(changes, "%s", *line);
    }
    return status;
}

struct retirement {
    struct string_list problems;
};

static const struct field retirement_fields[] = {
    FIELD_STRING_LIST(struct retirement, "problems", problems),
    {0},
};

/* The files go first, so that a runner which the daemon then starts has none of our hooks. The
 * daemon keeps its old settings, which it needs to put labels back. */
int command_retire(const struct arguments *arguments) {
    _cleanup_json_ json_t *body = json_object(), *reply = NULL;
    _cleanup_string_list_ struct string_list changes = {0};
    struct retirement retirement = {0};

    /* If the socket has yet to start the daemon, it must do so while the config is still there. */
    try_daemon(arguments, "/v1/status", NULL, &reply);
    json_decref(TAKE_PTR(reply));

    int status = undo_all_files(arguments, &changes);
    status = call_daemon(arguments, "/v1/retire", body, &reply) ?: status;
    reply_read(retirement_fields, &retirement, reply);
    FOR_EACH(problem, retirement.problems.items, retirement.problems.count)
        status = complain(EXIT_UNKNOWN, "%s", *problem);
    fields_release(retirement_fields, &retirement);

    _cleanup_json_ json_t *result =
        json_pack("{sb so}", "retired", status == 0, "changes", string_list_to_json(&changes));
    if (arguments->json)
        print_json(result);
    else
        print_lines("", &changes);
    if (!arguments->json && status == 0)
        puts("No runner is enrolled, and all that we had done is undone.");
    return status;
}
