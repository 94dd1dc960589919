#include "cli/enroll/files.h"

#include <sched.h>

#include "cli/edit.h"
#include "common/file.h"
#include "config/envfile.h"

#define OUR_MARK "# Written by `runner-health enroll`; `runner-health unenroll` removes it.\n"
#define GATE_FILE "runner-health.conf"

/* The marks that enclose our lines in a .env. The runner skips them, since they have no equals
 * sign. */
#define BLOCK_BEGIN "# Added by `runner-health enroll`; `runner-health unenroll` removes it."
#define BLOCK_END "# End of runner-health's lines."

static const struct {
    const char *variable, *previous, *script;
} kinds[] = {
    {HOOK_STARTED_VARIABLE, "RUNNER_HEALTH_PREVIOUS_HOOK_STARTED", HOOK_STARTED_SCRIPT},
    {HOOK_COMPLETED_VARIABLE, "RUNNER_HEALTH_PREVIOUS_HOOK_COMPLETED", HOOK_COMPLETED_SCRIPT},
};

static bool assigns(const char *line, const char *name) {
    const char *rest = after_prefix(line, name);

    return rest && *rest == '=';
}

static bool is_ours(const char *line) {
    FOR_EACH(kind, kinds, ELEMENTSOF(kinds))
        if (assigns(line, kind->variable) || assigns(line, kind->previous))
            return true;
    return assigns(line, SOCKET_VARIABLE);
}

static void env_remove_hooks(const struct text *original, struct text *ret) {
    bool inside = false;

    text_add(ret, "", 0);
    for (size_t at = 0, length; at < original->length; at += length) {
        const char *line = original->data + at,
                   *newline = memchr(line, '\n', original->length - at);
        bool begins = after_prefix(line, BLOCK_BEGIN), ends = after_prefix(line, BLOCK_END);

        length = newline ? (size_t)(newline - line) + 1 : original->length - at;
        /* Someone may have added a line of their own between ours. */
        if (!begins && !ends && !(inside && is_ours(line)))
            text_add(ret, line, length);
        inside = begins || (inside && !ends);
    }
}

static void take_hook(const struct env_line *line, void *userdata) {
    if (line->value && after_prefix(line->name, "ACTIONS_RUNNER_HOOK_"))
        variables_set(userdata, line->name, line->value);
}

/* A hook may be ours already, set by hand or by an install elsewhere, and must not then be chained
 * to itself. Other products use the same file names, so our program must lie beside the script. */
static bool is_our_script(const char *hook, const char *script) {
    _cleanup_free_ char *folder = path_dirname(hook),
                        *program = xasprintf("%s/runner-health-hook", folder);

    return streq(path_basename(hook), script) && access(program, F_OK) == 0;
}

/* Appends our block. Lines that set other hooks stay as they are, since a later line wins. */
static void env_add_hooks(const struct enrolment *enrolment, const struct text *original,
                          struct text *ret) {
    const struct variables *inherited = &enrolment->runner->clues.inherited;
    _cleanup_text_ struct text block = {0};
    struct variables earlier = {0}, in_force = {0};
    unsigned fatal_line;

    env_remove_hooks(original, ret);
    envfile_parse(ret->data, ret->length, take_hook, &earlier, &fatal_line);
    envfile_parse(text_string(original), original->length, take_hook, &in_force, &fatal_line);

    const char *newline = strstr(ret->data, "\r\n") ? "\r\n" : "\n";
    bool is_in_force = true;
    text_addf(&block, BLOCK_BEGIN "%s", newline);
    for (size_t i = 0; i < ELEMENTSOF(kinds); i++) {
        const char *previous = variables_get(&earlier, kinds[i].variable)
                                   ?: variables_get(inherited, kinds[i].variable);
        _cleanup_free_ char *script = xasprintf("%s/%s", enrolment->hook_folder, kinds[i].script);

        text_addf(&block, "%s=%s%s", kinds[i].variable, script, newline);
        if (!is_empty(previous) && !is_our_script(previous, kinds[i].script))
            text_addf(&block, "%s=%s%s", kinds[i].previous, previous, newline);
        is_in_force &= streq_ptr(variables_get(&in_force, kinds[i].variable), script);
    }
    if (enrolment->socket_path)
        text_addf(&block, SOCKET_VARIABLE "=%s%s", enrolment->socket_path, newline);
    text_addf(&block, BLOCK_END "%s", newline);

    /* Moving our block past lines that were appended later would cost a needless restart. */
    if (is_in_force && memmem(original->data, original->length, block.data, block.length)) {
        text_done(ret);
        text_add(ret, original->data, original->length);
        return;
    }
    if (ret->length > 0 && ret->data[ret->length - 1] != '\n')
        text_addf(ret, "%s", newline);
    text_add(ret, block.data, block.length);
}

bool enrolment_has_hooks_from_container(const struct enrolment *enrolment) {
    const struct variables *inherited = &enrolment->runner->clues.inherited;
    const struct variables *in_force = &enrolment->runner->variables;
    _cleanup_free_ char *started = xasprintf("%s/" HOOK_STARTED_SCRIPT, enrolment->hook_folder),
                        *completed = xasprintf("%s/" HOOK_COMPLETED_SCRIPT, enrolment->hook_folder);

    return !enrolment->socket_path &&
           streq_ptr(variables_get(inherited, HOOK_STARTED_VARIABLE), started) &&
           streq_ptr(variables_get(in_force, HOOK_STARTED_VARIABLE), started) &&
           streq_ptr(variables_get(in_force, HOOK_COMPLETED_VARIABLE), completed);
}

static int edit_env(struct enrolment *enrolment, bool adding) {
    const struct runner *runner = enrolment->runner;
    _cleanup_free_ char *path = xasprintf("%s/.env", runner->directory);
    _cleanup_text_ struct text old = {0}, new = {0};
    int status = edit_read(path, &runner->credentials, &old);

    if (status != 0)
        return status;
    if (adding && memchr(old.data, '\0', old.length))
        return complain(EXIT_USAGE, "%s is not UTF-8 text; save it as that first", path);
    if (adding)
        env_add_hooks(enrolment, &old, &new);
    else
        env_remove_hooks(&old, &new);

    enrolment->env_changed =
        new.length != old.length || memcmp(new.data, old.data, old.length) != 0;
    return enrolment->env_changed ? edit_file(path, &new, &runner->credentials, &enrolment->changes)
                                  : 0;
}

/* Edits the .env through the container's own mounts, so that no link of a job's leads to the host.
 */
static int edit_env_in_container(struct enrolment *enrolment, bool adding) {
    struct process_id process = enrolment->runner->stand_in;
    _cleanup_free_ char *path = xasprintf("/proc/%d/ns/mnt", (int)process.pid);
    _cleanup_close_ int theirs = open(path, O_RDONLY | O_CLOEXEC),
                        ours = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC),
                        here = open(".", O_PATH | O_CLOEXEC);

    if (ours < 0 || here < 0 || !process_is_alive(process) || setns(theirs, CLONE_NEWNS) < 0)
        return complain(EXIT_USAGE, "cannot look into the container of %s: %s", enrolment->name,
                        strerror(errno));
    int status = edit_env(enrolment, adding);

    if (setns(ours, CLONE_NEWNS) < 0 || fchdir(here) < 0)
        abort();
    return status;
}

int enrolment_edit_env(struct enrolment *enrolment, bool adding) {
    const struct runner *runner = enrolment->runner;

    if (runner_is_known_by_container(runner) && (runner->stand_in.pid == 0 || !*runner->directory))
        return complain(0, "the container of %s is down, so its .env is left as it is",
                        enrolment->name);
    if (runner_is_known_by_container(runner) && adding &&
        enrolment_has_hooks_from_container(enrolment))
        return 0;
    return runner_is_in_container(runner) ? edit_env_in_container(enrolment, adding)
                                          : edit_env(enrolment, adding);
}

static char *section_path(const struct enrolment *enrolment) {
    _cleanup_free_ char *folder = config_drop_in_folder(enrolment->arguments->config_path);

    return xasprintf("%s/runner-%s.conf", folder, enrolment->name);
}

static void add_address(struct text *lines, const struct runner *runner) {
    text_addf(lines, "%s = \"%s\"\n", runner_has_host_folder(runner) ? "directory" : "container",
              runner_address(runner));
}

/* A file that is there already only gains lines, since the operator may have added some. */
int enrolment_write_section(struct enrolment *enrolment) {
    const struct settings *settings = &enrolment->runner->settings;
    const struct unit_id *unit = &enrolment->unit;
    const char *configured_unit =
        unit->of_user ? settings->runner.user_unit : settings->runner.unit;
    _cleanup_free_ char *path = section_path(enrolment);
    _cleanup_text_ struct text content = {0}, lines = {0};
    int status = edit_read(path, NULL, &content);

    if (!enrolment->runner->section)
        add_address(&lines, enrolment->runner);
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

    if (!enrolment->arguments->config_path)
        mkdir(DEFAULT_CONFIG_DIR, 0700);
    text_addf(&content, "%s[runner %s]\n%s", content.length ? "\n" : OUR_MARK, enrolment->name,
              lines.data);
    return edit_file(path, &content, NULL, &enrolment->changes);
}

/* Removes our file. If the operator's own files would still enroll the runner, or mention it
 * without saying where it is, our file stays and says `enrolled = no`. */
int enrolment_remove_section(struct enrolment *enrolment) {
    _cleanup_free_ char *path = section_path(enrolment);
    _cleanup_text_ struct text content = {0};
    const struct section *own = enrolment->runner->section;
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
        others_locate |= *runner_settings_home(&scratch) != '\0';
        others_enroll =
            streq(assignment->setting->key, "enrolled") ? scratch.runner.enrolled : others_enroll;
    }
    if (content.length > 0 && !after_prefix(content.data, OUR_MARK))
        return others_enroll
                   ? complain(EXIT_USAGE, "%s was not written by enroll; set enrolled = no there",
                              path)
                   : 0;
    if (!others_enroll && others_mention == others_locate)
        return edit_file(path, NULL, NULL, &enrolment->changes);

    text_done(&content);
    text_addf(&content, OUR_MARK "[runner %s]\n", enrolment->name);
    add_address(&content, enrolment->runner);
    text_addf(&content, "enrolled = no\n");
    return edit_file(path, &content, NULL, &enrolment->changes);
}

static char *gate_text(const struct enrolment *enrolment) {
    /* Only a refusal stops the unit: a missing program or daemon lets it start. Steps run in
     * the unit's cgroup, and systemd by default stops a unit in which any process is OOM-killed. */
    return xasprintf(OUR_MARK "%s[Service]\nExecCondition=/bin/sh -c '%s/runner-health-hook wait "
                              "--gate --refusal-status 75%s%s %s; test $$? != 75'\n"
                              "OOMPolicy=continue\n",
                     enrolment->unit.of_user ? "" : "[Unit]\nAfter=runner-health.socket\n\n",
                     enrolment->hook_folder, enrolment->socket_path ? " --socket " : "",
                     enrolment->socket_path ? enrolment->socket_path : "", enrolment->name);
}

int enrolment_edit_gate(struct enrolment *enrolment, const struct unit_id *unit, bool adding) {
    const struct credentials *user = unit->of_user ? &enrolment->runner->credentials : NULL;
    _cleanup_free_ char *folder = unit->of_user ? xasprintf("%s/.config/systemd/user/%s.d",
                                                            enrolment->account->home, unit->name)
                                                : xasprintf("/etc/systemd/system/%s.d", unit->name);
    _cleanup_free_ char *path = xasprintf("%s/" GATE_FILE, folder),
                        *text = adding ? gate_text(enrolment) : NULL;
    _cleanup_bus_ sd_bus *bus = NULL;
    size_t n_changes = enrolment->changes.count;

    if (!*unit->name)
        return 0;

    int status = edit_file(path, text ? &(struct text){text, strlen(text)} : NULL, user,
                           &enrolment->changes);
    if (status != 0 || enrolment->changes.count == n_changes)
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
