#include "daemon/api/caller.h"

#include "common/file.h"
#include "model/actions.h"
#include "node/node.h"

static void read_workers(struct caller *caller) {
    pid_t pid = caller->peer.pid;

    while (caller->n_workers < NESTED_WORKERS_MAX &&
           process_find_ancestor(pid, WORKER_NAME, &caller->workers[caller->n_workers], NULL) >= 0)
        pid = caller->workers[caller->n_workers++].parent;
}

static void place_by_cgroup(struct caller *caller, const char *cgroup) {
    char own_pod[POD_UID_SIZE], own_container[CONTAINER_ID_SIZE], own_cgroup[PATH_SIZE] = "";
    bool is_in_pod = cgroup_pod_uid(cgroup, caller->pod),
         is_in_container = cgroup_container_id(cgroup, caller->container);

    if (!unit_from_cgroup(cgroup, &caller->unit))
        caller->unit = (struct unit_id){0};
    if (!is_in_pod && !is_in_container)
        return;

    /* If our own cgroup cannot be read, the caller counts as a stranger. */
    process_read_cgroup(getpid(), own_cgroup, sizeof(own_cgroup));
    caller->is_in_own_pod = cgroup_pod_uid(own_cgroup, own_pod) && streq(own_pod, caller->pod);
    if (cgroup_container_id(own_cgroup, own_container) && streq(own_container, caller->container))
        *caller->container = '\0';
}

static int read_process(struct caller *caller) {
    char cgroup[PATH_SIZE];
    struct process process;
    int r = process_read_cgroup(caller->peer.pid, cgroup, sizeof(cgroup));

    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;
    read_workers(caller);

    /* This check comes last. On cgroup v1, a process that is exiting shows the root cgroup,
     * wherever it ran. */
    r = process_read(caller->peer.pid, &process);
    if (r < 0)
        return r;
    if (process.is_exiting)
        return -ESRCH;
    caller->process = process.id;
    place_by_cgroup(caller, cgroup);
    return 0;
}

void caller_read(struct caller *caller) {
    /* A process without a pid in our namespace is above us, and so on the host. */
    if (caller->peer.pid > 0)
        caller->error = read_process(caller);
}

bool uid_is_trusted(uid_t uid) {
    return uid == 0 || uid == geteuid();
}

bool caller_is_in_other_pod(const struct caller *caller) {
    return *caller->pod && !caller->is_in_own_pod;
}

bool caller_is_operator(const struct caller *caller, const struct world *world) {
    return caller->error == 0 && uid_is_trusted(caller->peer.uid) &&
           !caller_is_in_other_pod(caller) && !caller_find_container(caller, world);
}

struct viewer caller_restricted_view(const struct caller *caller, const struct world *world) {
    struct viewer viewer = {.is_restricted = true, .uid = (uid_t)-1};

    /* A caller that we could not see may have been in a pod, where any uid can be had. */
    if (caller->process.pid == 0)
        return viewer;
    viewer.uid = caller->peer.uid;
    viewer.container_of = caller_find_container(caller, world);
    COPY_STRING(viewer.pod, caller->pod);
    return viewer;
}

const struct runner *caller_find_container(const struct caller *caller, const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (*caller->container && streq(caller->container, (*runner)->container.id))
            return *runner;
    return NULL;
}

static bool is_child_of(const struct process *process, struct process_id parent) {
    return parent.pid == process->parent && process_is_alive(parent);
}

/* A job can give a process any name, so a worker counts only if a known listener started it. */
struct runner *caller_find_ancestor(const struct caller *caller, const struct world *world,
                                    struct process_id *ret_worker) {
    FOR_EACH(worker, caller->workers, caller->n_workers)
        FOR_EACH(runner, world->runners, world->n_runners)
            if (runner_find_job(*runner, worker->id) || is_child_of(worker, (*runner)->listener) ||
                is_child_of(worker, (*runner)->twin)) {
                *ret_worker = worker->id;
                return *runner;
            }
    return NULL;
}

struct process_id caller_find_job(void *node, const struct caller *caller) {
    struct process_id worker = {0};

    caller_find_ancestor(caller, node_world(node), &worker);
    return worker;
}
