/* What enrolling a runner cannot do for it. */
#include "cli/enroll/container.h"
#include "cli/enroll/enrolment.h"
#include "common/file.h"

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

static void note_container(struct enrolment *enrolment) {
    const struct runner *runner = enrolment->runner;

    if (!*enrolment->unit.name && runner->listener.pid > 0 && !runner_container_comes_back(runner))
        ADD(enrolment, "Its container %s, so after a fault something else must start it again.",
            runner->container.is_removed_at_exit ? "is removed when it ends"
                                                 : "is not root's Docker's");
    if (runner_has_host_folder(runner))
        return;
    ADD(enrolment, "Its folder is not on the host at the same path, so its files are not repaired "
                   "or cleared away.");
    if (!enrolment_has_hooks_from_container(enrolment))
        ADD(enrolment,
            "If its .env does not outlive the container, give the next one "
            "-e " HOOK_STARTED_VARIABLE "=%s/" HOOK_STARTED_SCRIPT " -e " HOOK_COMPLETED_VARIABLE
            "=%s/" HOOK_COMPLETED_SCRIPT,
            enrolment->hook_folder, enrolment->hook_folder);
}

void enrolment_find_limits(struct enrolment *enrolment) {
    enrolment->limits = must(json_array());
    if (runner_is_in_container(enrolment->runner)) {
        note_container(enrolment);
        return;
    }
    if (!*enrolment->unit.name)
        ADD(enrolment,
            "It has no unit, so only a loop can bring it back after a fault: while runner-health "
            "wait %s; do ./run.sh; done",
            enrolment->name);
    note_workspace(enrolment);
    note_rootless_engine(enrolment);
}
