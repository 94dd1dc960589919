#include "cli/enroll-container.h"

#include <sched.h>
#include <sys/stat.h>

#include "common/file.h"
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
            (runner->home->is_host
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

static bool has_company(const struct enrolment *enrolment) {
    struct subject subject = subject_of_node(&enrolment->survey.node->world);
    const struct listener_facts *running = facts_listeners(&subject);
    const struct runner *runner = enrolment->runner;

    for (size_t i = 0; running && i < running->count; i++)
        if (streq(running->listeners[i].container.id, runner->container.id) &&
            !process_id_equal(running->listeners[i].id, runner->listener))
            return true;
    return runner->twin.pid > 0;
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
    const char *const needed[] = {runner->home->is_host ? enrolment->account->real_directory : "",
                                  enrolment->hook_folder, socket_folder};
    struct process_id inside = find_process_inside(runner);
    _cleanup_text_ struct text missing = {0};

    if (inside.pid == 0)
        return 0;
    if (runner->home->is_container && has_company(enrolment))
        return complain(EXIT_USAGE,
                        "%s shares its container with another listener, whose job its end "
                        "would end; give each a container of its own",
                        enrolment->name);
    FOR_EACH(path, needed, ELEMENTSOF(needed))
        if (access(*path, F_OK) == 0 && !is_same_for(inside, *path, *path))
            text_join(&missing, " ", "-v %s:%s%s", *path, *path, path == needed ? "" : ":ro");
    if (runner->home->is_container && runner->listener.pid > 0 && runner->wrapper.pid == 0)
        text_join(&missing, " ", "--init");
    return missing.length == 0
               ? 0
               : complain(EXIT_USAGE,
                          "%s runs in a container that lacks what we need, so nothing was "
                          "changed. Start it with these, and enroll it again: %s",
                          enrolment->name, missing.data);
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
