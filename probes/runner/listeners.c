#include "probes/runner/listeners.h"

#include "common/cgroup.h"
#include "common/product.h"
#include "probes/docker/runner-container.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

/* The runner's folder is the parent of bin/, which a self-update turns into a link to bin.VERSION.
 */
int runner_program_directory(pid_t pid, const char *name, char directory[static PATH_SIZE]) {
    char link[64], program[PATH_SIZE];

    PRINT_STRING(link, "%d/exe", pid);
    int r = procfs_read_link(link, program, sizeof(program));
    if (r < 0)
        return r;
    if (!after_prefix(path_basename(program), name))
        return -ENOENT;

    _cleanup_free_ char *bin = path_dirname(program), *parent = path_dirname(bin);
    copy_string(directory, PATH_SIZE, parent);
    return 0;
}

/* config.sh runs the same program. Only its first argument is looked at: the rest can be secret. */
static bool is_doing_other_work(pid_t pid) {
    static const char *const others[] = {"configure", "remove", "warmup"};
    _cleanup_text_ struct text arguments = {0};

    if (process_read_file(pid, "cmdline", &arguments) < 0)
        return false;
    const char *first = arguments.data + MIN(strlen(arguments.data) + 1, arguments.length);
    bool is_other = after_prefix(first, "--");

    FOR_EACH(other, others, ELEMENTSOF(others))
        is_other |= strcasecmp(first, *other) == 0;
    explicit_bzero(arguments.data, arguments.length);
    return is_other;
}

/* Anyone can run a folder's listener, and would so lend that runner a false identity. A listener
 * counts only if its user could have set the runner up. */
static bool may_speak_for_folder(const struct process *process, struct listener *listener) {
    _cleanup_free_ char *theirs =
        xasprintf("/proc/%d/root%s", (int)process->id.pid, listener->directory);
    struct credentials credentials;
    struct stat folder, their_folder;

    probe_note("%s", listener->directory);
    if (process_read_credentials((pid_t)process->id.pid, &credentials) < 0 ||
        stat(listener->directory, &folder) < 0 || stat(theirs, &their_folder) < 0 ||
        folder.st_dev != their_folder.st_dev || folder.st_ino != their_folder.st_ino)
        return false;

    listener->runs_as_owner = credentials.uid == folder.st_uid || credentials.uid == 0;
    return listener->runs_as_owner || folder.st_uid == 0 || (folder.st_mode & S_IWOTH) ||
           ((folder.st_mode & S_IWGRP) && credentials_have_group(&credentials, folder.st_gid));
}

static bool has_section(const struct world *world, const char *container_name) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (*container_name && streq((*runner)->settings.runner.container, container_name))
            return true;
    return false;
}

/* The engine is asked once for each container, so one that hangs later does not hide its runner. */
static void find_container(const struct subject *subject, pid_t pid, struct runner_container *ret) {
    const struct listener_facts *last = subject_sample(subject, PROBE_listeners)->last_facts;
    char pod[POD_UID_SIZE];

    if (process_read_pod_uid(pid, pod) || !process_read_container(pid, ret->id))
        return;
    for (size_t i = 0; last && i < last->count; i++)
        if (streq(last->listeners[i].container.id, ret->id) && *last->listeners[i].container.name) {
            memcpy(ret, &last->listeners[i].container, sizeof(*ret));
            return;
        }
    runner_container_describe(subject->settings, ret);
}

/* A listener in a pod or a container belongs to that pod or container. Returns false if the
 * listener is no runner's, as when a job has started it. */
static bool find_runner_id(const struct subject *subject, const struct process *process,
                           struct listener *listener) {
    const char *name = listener->container.name;
    struct process worker;

    if (process_find_ancestor(process->parent, WORKER_NAME, &worker, NULL) >= 0)
        return false;
    if (*listener->pod)
        return COPY_STRING(listener->runner_id, listener->pod);
    find_container(subject, (pid_t)process->id.pid, &listener->container);
    if (!has_section(subject->world, name) && may_speak_for_folder(process, listener))
        return COPY_STRING(listener->runner_id, listener->directory);
    return *name && PRINT_STRING(listener->runner_id, CONTAINER_PREFIX "%s", name);
}

/* A child has its parent's name until it becomes the worker. */
static bool is_being_forked(const struct process *process) {
    struct process parent;

    return process_read(process->parent, &parent) >= 0 && streq(parent.name, LISTENER_NAME);
}

static bool has_worker(const struct listener *listener) {
    return process_find_child((pid_t)listener->id.pid, WORKER_NAME, &(struct process){0}) >= 0;
}

/* Of two listeners on one folder, only one can have the session: the one with a job, or else the
 * older. */
static bool is_better(const struct listener *listener, const struct listener *rival) {
    if (listener->runs_as_owner != rival->runs_as_owner)
        return listener->runs_as_owner;
    if (has_worker(listener) != has_worker(rival))
        return has_worker(listener);
    return listener->id.start_ticks < rival->id.start_ticks;
}

static void keep_best(struct listener_facts *found, const struct listener *listener) {
    FOR_EACH(rival, found->listeners, found->count) {
        if (!streq(rival->runner_id, listener->runner_id))
            continue;
        struct process_id twin = listener->id;

        if (is_better(listener, rival)) {
            twin = rival->id;
            *rival = *listener;
        }
        rival->twin = twin;
        return;
    }
    if (found->count < FOUND_RUNNERS_MAX)
        found->listeners[found->count++] = *listener;
}

static void examine(const struct subject *subject, pid_t pid, struct listener_facts *found) {
    struct listener listener;
    struct process process;
    char cgroup[PATH_SIZE];

    memset(&listener, 0, sizeof(listener));
    if (process_read(pid, &process) < 0 || process.state == 'Z')
        return;

    int r = runner_program_directory(pid, LISTENER_NAME, listener.directory);
    found->n_hidden += r == -EACCES && geteuid() != 0;
    if (subject->settings->kubernetes.pods)
        process_read_pod_uid(pid, listener.pod);
    if (r < 0 || is_doing_other_work(pid) || is_being_forked(&process) ||
        !find_runner_id(subject, &process, &listener))
        return;
    listener.id = process.id;
    if (process_read_cgroup(pid, cgroup, sizeof(cgroup)) >= 0)
        unit_from_cgroup(cgroup, &listener.unit);
    keep_best(found, &listener);
}

static void examine_hook(const struct subject *subject, pid_t pid, struct listener_facts *found) {
    _cleanup_text_ struct text arguments = {0};
    struct runner_container container = {0};
    struct process process;

    if (found->n_waiters == WAITERS_MAX || process_read(pid, &process) < 0 ||
        process_read_file(pid, "cmdline", &arguments) < 0 ||
        !memmem(arguments.data, arguments.length, "\0wait", sizeof("\0wait")))
        return;
    find_container(subject, pid, &container);
    if (!has_section(subject->world, container.name))
        return;
    found->waiters[found->n_waiters].id = process.id;
    COPY_STRING(found->waiters[found->n_waiters].container_name, container.name);
    found->n_waiters++;
}

static int observe_listeners(const struct subject *subject, void *facts) {
    probe_note("/proc");
    _cleanup_closedir_ DIR *proc = directory_open("/proc");

    if (!proc)
        return negative_errno();
    for (const char *entry; (entry = directory_next(proc));) {
        char path[64], name[80];
        uint64_t pid;

        if (parse_u64(entry, 10, &pid) < 0 || !PRINT_STRING(path, "%s/comm", entry) ||
            file_read_small(dirfd(proc), path, name, sizeof(name)) <= 0)
            continue;
        if (streq(name, LISTENER_NAME "\n"))
            examine(subject, (pid_t)pid, facts);
        else if (streq(name, HOOK_PROCESS_NAME "\n"))
            examine_hook(subject, (pid_t)pid, facts);
    }
    return 0;
}

DEFINE_USED_SIZE(listener_facts, listeners, count)

const struct probe probe_listeners = {
    .name = "listeners",
    .per = PER_NODE,
    .rounds = 1,
    .shapes = true,
    .discovers = true,
    .observe = observe_listeners,
    .used_size = listener_facts_size,
};

static int read_variables(struct process_id process, struct variables *ret) {
    _cleanup_text_ struct text block = {0};

    probe_note("/proc/%d/environ", (int)process.pid);
    int r = process_read_file((pid_t)process.pid, "environ", &block);
    if (r < 0)
        return r;
    variables_import_block(ret, &block);
    return 0;
}

/* Reads a live listener's identity and environment, and finds its job's worker. */
static int observe_process(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    struct runner_process_facts *live = facts;
    struct process worker;

    /* A worker carries on when its listener is killed. */
    if (process_is_alive(runner_worker(runner)))
        live->worker = runner_worker(runner);
    else if (process_is_alive(runner->listener) &&
             process_find_child((pid_t)runner->listener.pid, WORKER_NAME, &worker) >= 0)
        live->worker = worker.id;

    /* Only a worker's environment shows what the listener took from .env. */
    if (live->worker.pid > 0)
        read_variables(live->worker, &live->of_worker);
    if (runner->stand_in.pid == 0)
        return 0;

    int r = read_variables(runner->stand_in, &live->inherited);
    if (r >= 0)
        r = process_read_credentials((pid_t)runner->stand_in.pid, &live->credentials);
    if (!process_is_alive(runner->stand_in))
        return 0;
    live->stand_in = runner->stand_in;
    return r;
}

const struct probe probe_runner_process = {
    .name = "runner-process",
    .per = PER_RUNNER,
    .shapes = true,
    .after = PROBE_BIT(listeners),
    .observe = observe_process,
};
