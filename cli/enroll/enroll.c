/* enroll: a runner's hooks, its unit's gate and its config section. */
#include <stdio.h>

#include "cli/enroll/container.h"
#include "cli/enroll/enrolment.h"
#include "common/cgroup.h"
#include "common/file.h"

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

/* Stopping the wrong unit would end another runner's job. */
static int check_unit(const struct enrolment *enrolment) {
    const struct config *config = enrolment->survey.node->config;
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
    const struct config *config = enrolment->survey.node->config;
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

int enrolment_carry_out(struct enrolment *enrolment) {
    int status = enrolment_find_runner(enrolment) ?: take_options(enrolment);

    status = status ?: find_hooks(enrolment) ?: enrolment_check_container(enrolment);
    if (status != 0)
        return status;
    enrolment_find_limits(enrolment);
    if (!unit_id_equal(&enrolment->unit, &enrolment->runner->unit))
        status = enrolment_edit_gate(enrolment, &enrolment->runner->unit, false);
    status = status ?: enrolment_edit_env(enrolment, true);
    return status ?: enrolment_write_section(enrolment) ?: enrolment_edit_gate(enrolment, &enrolment->unit, true);
}
