/* Who is calling. The kernel names the process, and its ancestry the runner. */
#include "daemon/api/caller.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "node/world/discovery.h"
#include "node/world/samples.h"

#define NESTED_WORKERS_MAX 8

static bool is_child_of(const struct process *process, struct process_id parent) {
    return parent.pid == process->parent && process_is_alive(parent);
}

/* A job can call a process anything, so only a worker of a known listener counts. */
static struct runner *find_by_ancestry(const struct node *node, pid_t pid,
                                       struct process_id *ret_worker, bool *ret_saw_worker) {
    struct process worker = {.parent = pid};

    for (int i = 0; i < NESTED_WORKERS_MAX &&
                    process_find_ancestor(worker.parent, WORKER_NAME, &worker, NULL) >= 0;
         i++) {
        *ret_saw_worker = true;
        FOR_EACH(runner, node->world.runners, node->world.n_runners)
            if (runner_find_job(*runner, worker.id) || is_child_of(&worker, (*runner)->listener) ||
                is_child_of(&worker, (*runner)->twin)) {
                *ret_worker = worker.id;
                return *runner;
            }
    }
    return NULL;
}

struct process_id caller_find_job(void *node, pid_t pid) {
    struct process_id worker = {0};

    find_by_ancestry(node, pid, &worker, &(bool){false});
    return worker;
}

const struct runner *caller_find_container(const struct node *node, pid_t pid) {
    char id[CONTAINER_ID_SIZE];

    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (*(*runner)->container.id && process_read_container(pid, id) &&
            streq(id, (*runner)->container.id))
            return *runner;
    return NULL;
}

/* For a hook that is run by hand. It gets a verdict, and no job is recorded. */
static struct runner *find_by_hints(struct node *node, const struct request *request,
                                    bool may_guess) {
    const char *name = json_get_string(request->body, "runner_name"),
               *workspace = json_get_string(request->body, "workspace");
    struct runner *found = NULL;

    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        struct subject subject = subject_of_runner(&node->world, *runner);
        const struct runner_file_facts *files = facts_runner_files(&subject);

        if (runner_has_host_folder(*runner) && path_is_within(workspace, (*runner)->directory))
            return *runner;
        if (*name &&
            (streq(name, (*runner)->name) || (files && !found && streq(name, files->agent_name))))
            found = *runner;
    }
    return found || !may_guess || node->world.n_runners != 1 ? found : node->world.runners[0];
}

int caller_find_pod(struct api *api, struct request *request, struct runner **ret) {
    struct node *node = api->node;
    char pod[POD_UID_SIZE], own_pod[POD_UID_SIZE] = "";
    struct process caller;

    if (!node->world.settings->kubernetes.pods || !process_read_pod_uid(request->peer.pid, pod) ||
        (process_read_pod_uid(getpid(), own_pod) && streq(pod, own_pod)) ||
        process_read(request->peer.pid, &caller) < 0)
        return 0;
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (streq((*runner)->pod, pod)) {
            *ret = *runner;
            return 1;
        }
    if (request->ticket++ > 0 && !node->must_reshape) {
        request_refuse(request, HTTP_UNAVAILABLE, "there are too many runners");
        return -EAGAIN;
    }
    node_note_pod_waiter(node, pod, caller.id);
    return -EAGAIN;
}

bool caller_find_runner(struct api *api, struct request *request, struct runner **ret) {
    struct node *node = api->node;
    bool saw_worker = false;
    struct runner *own = find_by_ancestry(node, request->peer.pid, &request->worker, &saw_worker),
                  *named;

    /* Whatever in a pod calls, it speaks for that pod. */
    int in_pod = own || saw_worker ? 0 : caller_find_pod(api, request, &own);
    if (in_pod == -EAGAIN)
        return false;
    /* Its listener may have started since the last round. */
    if (!own &&
        (saw_worker ? !node_discover(node, request_since_usec(request)) : !api->node->is_ready)) {
        request_keep_waiting(api, request, NULL);
        return false;
    }
    if (!request_find_runner(api, request, &named))
        return false;

    *ret = own ?: named ?: find_by_hints(node, request, !saw_worker);
    bool is_its_user =
        !*ret || request->is_privileged || (*ret)->credentials.uid == request->peer.uid;
    if (own ? named && named != own : !is_its_user) {
        request_refuse(request, HTTP_FORBIDDEN, "a runner may speak only of its own job");
        return false;
    }
    return true;
}
