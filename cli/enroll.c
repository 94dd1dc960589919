/* enroll and unenroll: a runner's hooks, its unit's gate and its config section. */
#include <stdio.h>

#include "cli/edit.h"
#include "cli/enroll-env.h"
#include "cli/survey.h"
#include "common/file.h"

#define GATE_FILE "runner-health.conf"
#define OUR_MARK "# Written by `runner-health enroll`; `runner-health unenroll` removes it.\n"

struct enrolment {
    const struct arguments *arguments;
    struct survey survey;
    struct runner *runner;
    const struct account_facts *account;
    char name[RUNNER_NAME_SIZE];
    struct unit_id unit;
    char *hook_folder, *socket_path;
    json_t *changes;
    bool env_changed;
};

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

static char *section_path(const struct enrolment *enrolment) {
    _cleanup_free_ char *folder = config_drop_in_folder(enrolment->arguments->config_path);

    return xasprintf("%s/runner-%s.conf", folder, enrolment->name);
}

/* A file that is there already only gains lines, since the operator may have added some. */
static int write_section(struct enrolment *enrolment) {
    const struct settings *settings = &enrolment->runner->settings;
    const struct unit_id *unit = &enrolment->unit;
    const char *configured_unit =
        unit->of_user ? settings->runner.user_unit : settings->runner.unit;
    _cleanup_free_ char *path = section_path(enrolment);
    _cleanup_text_ struct text content = {0}, lines = {0};
    int status = edit_read(path, NULL, &content);

    if (!watched_of(enrolment->runner)->section)
        text_addf(&lines, "directory = \"%s\"\n", enrolment->runner->directory);
    if (!settings->runner.enrolled)
        text_addf(&lines, "enrolled = yes\n");
    if (!streq(unit->name, configured_unit))
        text_addf(&lines, "%s = %s\n", unit->of_user ? "user_unit" : "unit", unit->name);
    if (*unit->name && *(unit->of_user ? settings->runner.unit : settings->runner.user_unit))
        text_addf(&lines, "%s =\n", unit->of_user ? "unit" : "user_unit");
    if ((enrolment->arguments->ephemeral || enrolment->runner->ephemeral) &&
        !settings->runner.ephemeral)
        text_addf(&lines, "ephemeral = yes\n");
    if (status != 0 || lines.length == 0)
        return status;

    text_addf(&content, "%s[runner %s]\n%s", content.length ? "\n" : OUR_MARK, enrolment->name,
              lines.data);
    return edit_file(path, &content, NULL, enrolment->changes);
}

/* A section of the operator's own is left to them, and overruled from our file. */
static int remove_section(struct enrolment *enrolment) {
    _cleanup_free_ char *path = section_path(enrolment);
    _cleanup_text_ struct text content = {0};
    const struct section *own = watched_of(enrolment->runner)->section;
    int status = own ? edit_read(path, NULL, &content) : 0;
    bool others_enroll = false, others_mention = false, others_locate = false;

    if (!own || status != 0)
        return status;
    FOR_EACH(assignment, own->assignments, own->n_assignments) {
        struct settings scratch = {0};

        if (after_prefix(assignment->origin, path) && after_prefix(content.data, OUR_MARK))
            continue;
        section_apply(&(struct section){.assignments = assignment, .n_assignments = 1}, &scratch);
        others_mention = true;
        others_locate |= *scratch.runner.directory != '\0';
        others_enroll =
            streq(assignment->setting->key, "enrolled") ? scratch.runner.enrolled : others_enroll;
    }
    if (content.length > 0 && !after_prefix(content.data, OUR_MARK))
        return others_enroll
                   ? complain(EXIT_USAGE, "%s was not written by enroll; set enrolled = no there",
                              path)
                   : 0;
    if (!others_enroll && others_mention == others_locate)
        return edit_file(path, NULL, NULL, enrolment->changes);

    text_done(&content);
    text_addf(&content, OUR_MARK "[runner %s]\ndirectory = \"%s\"\nenrolled = no\n",
              enrolment->name, enrolment->runner->directory);
    return edit_file(path, &content, NULL, enrolment->changes);
}

static char *gate_text(const struct enrolment *enrolment) {
    /* Only a refusal stops the unit: a missing program or daemon lets it start. */
    return xasprintf(OUR_MARK "%s[Service]\nExecCondition=/bin/sh -c '%s/runner-health-hook wait "
                              "--gate --refusal-status 75%s%s %s; test $$? != 75'\n",
                     enrolment->unit.of_user ? "" : "[Unit]\nAfter=runner-health.socket\n\n",
                     enrolment->hook_folder, enrolment->socket_path ? " --socket " : "",
                     enrolment->socket_path ? enrolment->socket_path : "", enrolment->name);
}

static int edit_gate(struct enrolment *enrolment, const struct unit_id *unit, bool adding) {
    const struct credentials *user = unit->of_user ? &enrolment->runner->credentials : NULL;
    _cleanup_free_ char *folder = unit->of_user ? xasprintf("%s/.config/systemd/user/%s.d",
                                                            enrolment->account->home, unit->name)
                                                : xasprintf("/etc/systemd/system/%s.d", unit->name);
    _cleanup_free_ char *path = xasprintf("%s/" GATE_FILE, folder),
                        *text = adding ? gate_text(enrolment) : NULL;
    _cleanup_bus_ sd_bus *bus = NULL;
    size_t n_changes = json_array_size(enrolment->changes);

    if (!*unit->name)
        return 0;

    int status =
        edit_file(path, text ? &(struct text){text, strlen(text)} : NULL, user, enrolment->changes);
    if (status != 0 || json_array_size(enrolment->changes) == n_changes)
        return status;
    if (!adding) {
        _cleanup_(credentials_return) int borrowed = user ? credentials_borrow(user) : 0;
        if (borrowed >= 0)
            rmdir(folder);
    }

    int r = bus_open(unit, &bus);
    if (r >= 0 && sd_bus_set_method_call_timeout(bus, USEC_PER_MINUTE) >= 0)
        r = sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, "Reload", NULL,
                               NULL, "");
    if (r < 0 && r != -ENOMEDIUM)
        complain(0, "systemd was not reloaded (%s); run `systemctl%s daemon-reload`", error_text(r),
                 unit->of_user ? " --user" : "");
    return 0;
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
        status = edit_gate(&enrolment, &enrolment.runner->unit, false);
    status = status ?: edit_env(&enrolment, true) ?: write_section(&enrolment) ?: edit_gate(&enrolment, &enrolment.unit, true);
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

int command_unenroll(const struct arguments *arguments) {
    _cleanup_(enrolment_done) struct enrolment enrolment = {arguments, .changes = json_array()};
    bool is_deleted = access(arguments->operand, F_OK) < 0 && errno == ENOENT;
    int status = is_deleted ? find_deleted_runner(&enrolment) : find_runner(&enrolment) ?: edit_env(&enrolment, false);

    if (status == 0 && !enrolment.runner)
        return summarise(&enrolment, false, true);
    status = status ?: edit_gate(&enrolment, &enrolment.unit, false) ?: remove_section(&enrolment);
    if (status != 0)
        return status;

    /* The daemon then starts the runner, if it had stopped it. */
    bool has_daemon =
        tell_daemon(&enrolment, "/v1/reload") && tell_daemon(&enrolment, "/v1/release");
    return summarise(&enrolment, false, has_daemon);
}
