/* runner.env: a runner's .env file, and the hooks that it names. */
#include "checks/check.h"
#include "common/file.h"

static const struct {
    const char *meaning, *advice;
} oddities[] = {
    [ENV_NO_ASSIGNMENT] = {"the runner ignores this line, since it is not NAME=value",
                           "Write NAME=value on one line, and save the file as UTF-8."},
    [ENV_EXPORT] = {"the runner takes \"export\" as part of the name", "Remove the word."},
    [ENV_ODD_NAME] = {"the runner keeps the spaces or other odd characters in this name",
                      "Write NAME=value, with nothing around the name."},
    [ENV_QUOTES] = {"the runner keeps the quotes as part of the value", "Remove the quotes."},
    [ENV_COMMENT] = {"the runner keeps the comment as part of the value",
                     "Move the comment to a line of its own."},
    [ENV_PADDED_VALUE] = {"the runner keeps the spaces around the value", "Remove the spaces."},
    [ENV_EXPANSION] = {"the runner expands neither $ nor ~", "Write the value out in full."},
    [ENV_EMPTY_LIST] = {"an empty value removes the variable, so jobs see every GPU",
                        "Remove the line, or write -1 for no GPU."},
};

static void judge_lines(const struct subject *subject, const char *path,
                        struct findings *findings) {
    const struct runner_file_facts *files = facts_runner_files(subject);

    FOR_EACH(remark, files->remarks, files->n_remarks) {
        _cleanup_free_ char *line = xasprintf("%s:%u", path, remark->line);
        _cleanup_free_ char *name =
            *remark->name ? xasprintf(" (\"%s\")", remark->name) : xstrdup("");

        finding_advise(findings_add(findings, STATUS_WARN, line, "line %u%s: %s", remark->line,
                                    name, oddities[remark->oddity].meaning),
                       "%s", oddities[remark->oddity].advice);
    }
    FOR_EACH_VARIABLE(name, &files->env) {
        _cleanup_free_ char *error = NULL;
        struct settings scratch;

        if (variable_is_setting(name) &&
            settings_override(&scratch, name, variable_value(name), &error) < 0)
            finding_advise(findings_add(findings, STATUS_WARN, name, "%.80s in %s is ignored: %s",
                                        name, path, error),
                           "Correct or remove the line.");
    }
    if (files->env.overflowed)
        finding_advise(
            findings_add(
                findings, STATUS_WARN, path,
                "the variables that bear on health take more than %s, and some are ignored",
                BYTES(VARIABLES_SIZE)),
            "Shorten them.");
}

static void judge_file(const struct subject *subject, const char *path, struct findings *findings) {
    const struct runner_file_facts *files = facts_runner_files(subject);
    /* A running listener has read its .env already, and could not come back if we stopped it. It
     * therefore gets only a warning. */
    enum status status = subject->runner->listener.pid > 0 ? STATUS_WARN : STATUS_FAIL;

    if (files->env_error == -EILSEQ)
        finding_advise(findings_add(findings, status, path,
                                    "the runner cannot start: line %u begins with a NUL byte",
                                    files->env_fatal_line),
                       "Save the file as UTF-8.");
    else if (files->env_error == -EFBIG)
        finding_advise(findings_add(findings, STATUS_UNKNOWN, path,
                                    "it is larger than the limit of %s, and was not read",
                                    BYTES(ENVFILE_MAX_BYTES)),
                       "Shorten it.");
    else if (files->env_error < 0)
        finding_advise(findings_add(findings, status, path, "the runner's user cannot read it: %s",
                                    error_text(files->env_error)),
                       "Make it a plain file that the runner can read.");
    else
        judge_lines(subject, path, findings);
}

static void judge_hook(const struct subject *subject, const char *variable, int error,
                       struct findings *findings) {
    const char *hook = variables_get(&subject->runner->variables, variable);
    const char *problem = NULL;

    if (is_empty(hook)) {
        /* If .env already has the variable, only a restart is missing, and that has a finding of
         * its own. */
        bool is_in_file = variables_get(&facts_runner_files(subject)->env, variable) &&
                          subject->runner->env_changed;

        if (subject->settings->runner.enrolled && !is_in_file)
            finding_advise(
                findings_add(findings, STATUS_WARN, variable,
                             "%s is not set for this enrolled runner, so that hook does not run",
                             variable),
                "Run `runner-health enroll %s`, and restart the runner.",
                runner_address(subject->runner));
        return;
    }
    if (strchr(hook, ' '))
        problem = "the path holds a space";
    else if (!ends_with(hook, ".sh") && !ends_with(hook, ".js") && !ends_with(hook, ".ps1"))
        problem = "the name must end in .sh, .js or .ps1";
    else if (error < 0)
        problem = strerror(-error);
    if (problem)
        finding_advise(findings_add(findings, STATUS_FAIL, variable,
                                    "the hook \"%.300s\" would fail every job: %s", hook, problem),
                       "Restore the file, or correct %s and restart the runner.", variable);
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct runner_file_facts *files = facts_runner_files(subject);
    const struct runner *runner = subject->runner;
    _cleanup_free_ char *path = xasprintf("%s/.env", runner->directory);
    size_t count_before = findings->count;

    judge_file(subject, path, findings);
    judge_hook(subject, HOOK_STARTED_VARIABLE, files->hook_errors[0], findings);
    judge_hook(subject, HOOK_COMPLETED_VARIABLE, files->hook_errors[1], findings);

    if (runner->env_changed || runner->groups_changed) {
        const char *what = ".env has";

        if (runner->groups_changed)
            what =
                runner->env_changed ? ".env and its user's groups have" : "its user's groups have";

        struct finding *finding =
            REPORT(findings, subject, STATUS_WARN,
                   "%s changed since the runner started, and it has not been restarted", what);

        if (runner_may_be_stopped(runner) &&
            (*runner->unit.name || runner_container_comes_back(runner)))
            finding_advise(finding, "`runner-health restart %s` does that between jobs.",
                           runner->name);
        else
            finding_advise(finding, "Restart it between jobs.");
    }
    if (findings->count == count_before)
        REPORT(findings, subject, STATUS_OK, "nothing is amiss in %s", path);
}

const struct check check_runner_env = {
    .manual =
        {
            .summary = "The runner's `.env` does what it seems to, its hooks exist, and it has "
                       "been restarted since they changed.",
            .reads = "`.env`, by the runner's own rules: nothing is trimmed, and there are no "
                     "quotes, comments, `export` or expansion. Only the values that bear on health "
                     "are kept or shown.",
            .limits = "Fails if a hook would fail every job, or if the file would keep a stopped "
                      "runner from starting. Warns of a misleading line, a bad `RUNNER_HEALTH_*` "
                      "setting, an enrolled runner without hooks, and a change to `.env` or the "
                      "user's groups that is not in force yet.",
            .clears =
                "By itself, once the file is corrected and, where needed, the runner restarted.",
            .action =
                "Correct the line that the finding names, then run `runner-health restart NAME`.",
        },
    .per = PER_RUNNER,
    .needs = PROBE_BIT(runner_files),
    .judge = judge,
};
