/* enroll and unenroll: a runner's hooks, its unit's gate and its config section. */
#include <stdio.h>

#include "cli/enroll-env.h"
#include "cli/enrolment.h"
#include "common/file.h"

static void enrolment_done(struct enrolment *enrolment) {
    survey_done(&enrolment->survey);
    free(enrolment->hook_folder);
    free(enrolment->socket_path);
    json_decref(enrolment->changes);
}

static int find_runner(struct enrolment *enrolment) {
    struct arguments arguments = *enrolment->arguments;
    char *directory = (char *)arguments.operand;

    arguments.runners = &directory;
    arguments.n_runners = 1;
    arguments.only = check_name(CHECK_runner_env);

    int status = survey_run(&arguments, &enrolment->survey);
    if (status != 0)
        return status;

    struct world *world = &enrolment->survey.node->world;
    struct subject subject = subject_of_runner(world, world->runners[0]);
    enrolment->runner = subject.runner;
    enrolment->account = facts_account(&subject);
    enrolment->unit = subject.runner->unit;
    COPY_STRING(enrolment->name, subject.runner->name);
    return enrolment->account
               ? 0
               : complain(EXIT_UNKNOWN, "cannot find out whose runner %s is", directory);
}

/* Beside this program in a build, and below libexec once installed. */
static int find_hooks(struct enrolment *enrolment) {
    static const char *const places[] = {".", "../libexec/runner-health"};
    _cleanup_free_ char *program = realpath("/proc/self/exe", NULL),
                        *folder = path_dirname(program ? program : "");

    FOR_EACH(place, places, ELEMENTSOF(places)) {
        _cleanup_free_ char *guess = xasprintf("%s/%s/" HOOK_STARTED_SCRIPT, folder, *place),
                            *script = realpath(guess, NULL);
        if (!script)
            continue;
        if (strpbrk(script, " \t\n\"'\\$%"))
            return complain(
                EXIT_USAGE,
                "the runner cannot run a hook from a path with spaces or quotes in it: %s", script);

        /* A hook that the runner cannot read would fail every job. */
        _cleanup_(credentials_return) int borrowed =
            credentials_borrow(&enrolment->runner->credentials);
        if (borrowed >= 0 && faccessat(AT_FDCWD, script, R_OK, AT_EACCESS) < 0)
            return complain(EXIT_USAGE, "%s cannot read %s; install runner-health where it can",
                            enrolment->account->user, script);
        enrolment->hook_folder = path_dirname(script);
        return 0;
    }
    return complain(EXIT_USAGE, "cannot find " HOOK_STARTED_SCRIPT
                                " beside this program or in ../libexec/runner-health");
}

/* Stopping the wrong unit would end another runner's job. */
static int check_unit(const struct enrolment *enrolment) {
    const struct config *config = enrolment->survey.node->config;
    const struct runner *runner = enrolment->runner;
    const struct unit_id *unit = &enrolment->unit;
    char cgroup[PATH_SIZE];
    struct unit_id own;

    FOR_EACH(section, config->runners, *unit->name && !unit->of_user ? config->n_runners : 0) {
        const struct assignment *named = section_find(section, setting_find("runner", "unit"));

        if (named && section != watched_of(runner)->section && streq(named->value, unit->name))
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
    const struct config *config = enrolment->survey.node->config;
    const struct section *own = watched_of(enrolment->runner)->section;
    const char *unit = arguments->unit ? arguments->unit : arguments->user_unit;
    _cleanup_free_ char *error = NULL;
    struct settings scratch;

    if (!looks_like_runner(enrolment->runner->directory))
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

static int edit_env(struct enrolment *enrolment, bool adding) {
    const struct runner *runner = enrolment->runner;
    const struct variables *inherited = &watched_of(runner)->inherited;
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

static bool tell_daemon(const struct enrolment *enrolment, const char *route) {
    _cleanup_json_ json_t *body = json_pack("{ss}", "runner", enrolment->name), *reply = NULL;
    int status = try_daemon(enrolment->arguments, route, body, &reply);

    if (status > 200 && status != 404)
        complain(0, "the daemon says: %s", json_get_string(reply, "error"));
    return status > 0;
}

static int summarise(const struct enrolment *enrolment, bool enrolled, bool has_daemon) {
    const struct runner *runner = enrolment->runner;
    bool restart_due =
        runner && runner->listener.pid > 0 && (enrolment->env_changed || runner->env_changed);
    bool changed = json_array_size(enrolment->changes) > 0;
    _cleanup_json_ json_t *result =
        json_pack("{ss sb sb sO sb so}", "runner", enrolment->name, "enrolled", enrolled, "changed",
                  changed, "changes", enrolment->changes, "restart_due", restart_due, "unit",
                  json_text(*enrolment->unit.name ? enrolment->unit.name : NULL));
    const json_t *change;
    size_t i;

    if (enrolment->arguments->json) {
        print_json(result);
        return EXIT_HEALTHY;
    }
    json_array_foreach(enrolment->changes, i, change)
        puts(json_string_value(change));
    printf("Runner %s is %s%s.\n", enrolment->name, enrolled ? "enrolled" : "not enrolled",
           changed ? "" : "; nothing was changed");
    if (enrolled && !*enrolment->unit.name)
        printf("It has no unit, so only a loop can bring it back after a fault:\n  while "
               "runner-health wait %s; do ./run.sh; done\n",
               enrolment->name);
    if (enrolled && !has_daemon)
        puts("The daemon is not running. Start it with `systemctl enable --now runner-health`.");
    if (restart_due && enrolled && !*enrolment->unit.name)
        puts("A restart is due before the hooks run. Stop the runner between jobs, and start it in "
             "that loop.");
    else if (restart_due && enrolled)
        printf("A restart is due before the hooks run. `runner-health restart %s` does it between "
               "jobs.\n",
               enrolment->name);
    else if (restart_due)
        puts("A restart is due. Until then the runner calls our hooks, which pass, so keep them "
             "installed.");
    return EXIT_HEALTHY;
}

int command_enroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {arguments, .changes = json_array()};
    int status = find_runner(&enrolment) ?: take_options(&enrolment) ?: find_hooks(&enrolment);

    if (status == 0 && !unit_id_equal(&enrolment.unit, &enrolment.runner->unit))
        status = enrolment_edit_gate(&enrolment, &enrolment.runner->unit, false);
    status = status ?: edit_env(&enrolment, true) ?: enrolment_write_section(&enrolment) ?: enrolment_edit_gate(&enrolment, &enrolment.unit, true);
    return status ?: summarise(&enrolment, true, tell_daemon(&enrolment, "/v1/reload"));
}

/* A folder that has been deleted leaves only its section, if any, to go by. */
static int find_deleted_runner(struct enrolment *enrolment) {
    struct arguments arguments = *enrolment->arguments;
    _cleanup_free_ char *error = NULL;
    struct settings wanted;

    arguments.only = check_name(CHECK_runner_env);
    if (setting_assign(setting_find("runner", "directory"), arguments.operand, &wanted, &error) < 0)
        return complain(EXIT_USAGE, "%s does not exist; give the absolute path that it had",
                        arguments.operand);

    int status = survey_run(&arguments, &enrolment->survey);
    if (status != 0)
        return status;
    COPY_STRING(enrolment->name, path_basename(wanted.runner.directory));
    FOR_EACH(runner, enrolment->survey.node->world.runners, enrolment->survey.node->world.n_runners)
        if (streq((*runner)->directory, wanted.runner.directory)) {
            enrolment->runner = *runner;
            enrolment->unit = (*runner)->unit.of_user ? (struct unit_id){0} : (*runner)->unit;
            COPY_STRING(enrolment->name, (*runner)->name);
        }
    return 0;
}

static int undo_files(struct enrolment *enrolment) {
    bool is_deleted = access(enrolment->arguments->operand, F_OK) < 0 && errno == ENOENT;
    int status = is_deleted ? find_deleted_runner(enrolment) : find_runner(enrolment) ?: edit_env(enrolment, false);

    if (status != 0 || !enrolment->runner)
        return status;
    return enrolment_edit_gate(enrolment, &enrolment->unit, false)
               ?: enrolment_remove_section(enrolment);
}

int command_unenroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {arguments, .changes = json_array()};
    int status = undo_files(&enrolment);

    if (status != 0)
        return status;

    /* The daemon then starts the runner, if it had stopped it. */
    bool has_daemon = !enrolment.runner || (tell_daemon(&enrolment, "/v1/reload") &&
                                            tell_daemon(&enrolment, "/v1/release"));
    return summarise(&enrolment, false, has_daemon);
}

static int undo_all_files(const struct arguments *arguments, json_t *changes) {
    _cleanup_(config_freep) struct config *config = NULL;
    int status = load_config(arguments->config_path, &config);

    for (size_t i = 0; config && i < config->n_runners; i++) {
        struct settings settings = config->settings;
        struct arguments own = *arguments;

        section_apply(&config->runners[i], &settings);
        own.operand = settings.runner.directory;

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
