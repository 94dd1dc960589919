/* What enrolling a runner cannot do for it. */
#include "cli/enrolment.h"
#include "common/file.h"
#include "probes/runner/listeners.h"

#define ADD(enrolment, ...) json_array_append_new((enrolment)->limits, json_textf(__VA_ARGS__))

static void note_workspace(struct enrolment *enrolment) {
    struct subject subject = subject_of_runner(&enrolment->survey.node->world, enrolment->runner);
    _cleanup_free_ char *spelled = runner_workspace(&subject), *real = realpath(spelled, NULL);
    const char *workspace = real ?: spelled;

    if (!*subject.settings->runner.workspace &&
        !path_is_within(workspace, enrolment->account->real_directory))
        ADD(enrolment,
            "Its workspace is outside its folder, so its files are not repaired. If it is the "
            "runner's alone, set workspace = %s under [runner %s].",
            workspace, enrolment->name);
}

static void note_rootless_engine(struct enrolment *enrolment) {
    static const char *const sockets[] = {"docker.sock", "podman/podman.sock"};
    const struct runner *runner = enrolment->runner;

    if (variables_get(&runner->variables, "DOCKER_HOST") ||
        variables_get(&runner->variables, "DOCKER_CONTEXT"))
        return;
    FOR_EACH(name, sockets, ELEMENTSOF(sockets)) {
        _cleanup_free_ char *path = xasprintf("/run/user/%u/%s", runner->credentials.uid, *name);

        if (access(path, F_OK) == 0)
            ADD(enrolment,
                "Its user has a rootless engine that its .env does not name. If jobs use that, add "
                "DOCKER_HOST=unix://%s, or its containers are not cleaned.",
                path);
    }
}

void enrolment_find_limits(struct enrolment *enrolment) {
    enrolment->limits = must(json_array());
    if (!*enrolment->unit.name)
        ADD(enrolment,
            "It has no unit, so only a loop can bring it back after a fault: while runner-health "
            "wait %s; do ./run.sh; done",
            enrolment->name);
    note_workspace(enrolment);
    note_rootless_engine(enrolment);
}

/* Whether the path, as that process sees it, is what the host has at `ours`. */
static bool is_same_for(pid_t pid, const char *path, const char *ours) {
    _cleanup_free_ char *theirs = xasprintf("/proc/%d/root%s", pid, path);
    struct stat a, b;

    return stat(ours, &a) >= 0 && stat(theirs, &b) >= 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static int check_mounts(const struct enrolment *enrolment, pid_t listener) {
    _cleanup_free_ char *socket_folder =
        path_dirname(enrolment->socket_path ?: DEFAULT_SOCKET_PATH);
    const char *const needed[] = {enrolment->account->real_directory, enrolment->hook_folder,
                                  socket_folder};
    _cleanup_text_ struct text missing = {0};

    FOR_EACH(path, needed, ELEMENTSOF(needed))
        if (access(*path, F_OK) == 0 && !is_same_for(listener, *path, *path))
            text_join(&missing, " ", "-v %s:%s%s", *path, *path, path == needed ? "" : ":ro");
    return missing.length == 0 ? 0
                               : complain(EXIT_USAGE,
                                          "%s runs in a container that could not reach our hooks, "
                                          "so nothing was changed. Give it these mounts, and run "
                                          "it from the same path as on the host: %s",
                                          enrolment->name, missing.data);
}

int enrolment_check_container(const struct enrolment *enrolment) {
    _cleanup_closedir_ DIR *proc = directory_open("/proc");
    char directory[PATH_SIZE];
    int status = 0;

    for (struct process process; proc && status == 0 && process_next(proc, &process);) {
        pid_t pid = (pid_t)process.id.pid;

        if (streq(process.name, LISTENER_NAME) &&
            runner_program_directory(pid, LISTENER_NAME, directory) >= 0 &&
            is_same_for(pid, directory, enrolment->account->real_directory))
            status = check_mounts(enrolment, pid);
    }
    return status;
}
