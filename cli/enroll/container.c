#include "cli/enroll/container.h"

#include <sched.h>
#include <sys/stat.h>

#include "common/file.h"
#include "node/storage/state.h"
#include "probes/runner/listeners.h"

/* Whether the path, as that process sees it, is what the host has at `ours`. */
static bool is_same_for(struct process_id process, const char *path, const char *ours) {
    _cleanup_free_ char *theirs = xasprintf("/proc/%d/root%s", (int)process.pid, path);
    struct stat a, b;

    return stat(ours, &a) >= 0 && stat(theirs, &b) >= 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

char *enrolment_find_other_id(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct listener_facts *running = facts_listeners(&subject);
    const struct runner *runner = world->runners[0];

    for (size_t i = 0; running && runner->listener.pid == 0 && i < running->count; i++) {
        const struct listener *listener = &running->listeners[i];

        if (*listener->container.name &&
            (runner_has_host_folder(runner)
                 ? is_same_for(listener->id, listener->directory, runner->directory)
                 : streq(listener->container.name, runner_address(runner))))
            return xstrdup(listener->runner_id);
    }
    return NULL;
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

/* Its listener may be one that does not count, since its engine is unknown and its path another. */
static struct process_id find_process_inside(const struct runner *runner) {
    _cleanup_closedir_ DIR *proc = runner->stand_in.pid > 0 ? NULL : directory_open("/proc");
    char directory[PATH_SIZE];

    for (struct process process; proc && process_next(proc, &process);)
        if (streq(process.name, LISTENER_NAME) &&
            runner_program_directory((pid_t)process.id.pid, LISTENER_NAME, directory) >= 0 &&
            is_same_for(process.id, directory, runner->directory))
            return process.id;
    return runner->stand_in;
}

int enrolment_check_container(const struct enrolment *enrolment) {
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
        if (access(*path, F_OK) == 0 && !is_same_for(inside, *path, *path))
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

void enrolment_recall_wrapper(struct enrolment *enrolment) {
    _cleanup_free_ char *path =
        xasprintf("%s/" STATE_FILE, enrolment->arguments->state_dir ?: DEFAULT_STATE_DIR);
    struct runner *runner = enrolment->runner;
    _cleanup_json_ json_t *state = NULL;

    state_read(path, &state);
    const json_t *saved =
        json_array_find(json_object_get(state, "runners"), "directory", runner->id);
    struct process_id wrapper = process_id_from_json(
        json_object_get(json_object_get(json_object_get(saved, "receipts"), "local"), "wrapper"));

    if (runner->listener.pid > 0 || !process_is_alive(wrapper) ||
        process_read_credentials((pid_t)wrapper.pid, &runner->credentials) < 0)
        return;
    runner->stand_in = runner->wrapper = wrapper;
    if (runner_is_known_by_container(runner))
        COPY_STRING(runner->directory, json_get_string(saved, "folder"));
    else
        runner_note_container(runner, true);
}

int enrolment_run_in_container(struct enrolment *enrolment, int (*step)(struct enrolment *, bool),
                               bool argument) {
    struct process_id process = enrolment->runner->stand_in;
    _cleanup_free_ char *path = xasprintf("/proc/%d/ns/mnt", (int)process.pid);
    _cleanup_close_ int theirs = open(path, O_RDONLY | O_CLOEXEC),
                        ours = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC),
                        here = open(".", O_PATH | O_CLOEXEC);

    if (ours < 0 || here < 0 || !process_is_alive(process) || setns(theirs, CLONE_NEWNS) < 0)
        return complain(EXIT_USAGE, "cannot look into the container of %s: %s", enrolment->name,
                        strerror(errno));
    int status = step(enrolment, argument);

    if (setns(ours, CLONE_NEWNS) < 0 || fchdir(here) < 0)
        abort();
    return status;
}
