/* Finds the running listeners. */
#include "probes/runner/listeners.h"

#include "common/cgroup.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

/* The parent of bin/, which a self-update turns into a link to bin.VERSION. */
int runner_program_directory(pid_t pid, const char *name, char directory[static PATH_SIZE]) {
    char link[64], program[PATH_SIZE];

    PRINT_STRING(link, "/proc/%d/exe", pid);
    int r = file_read_link(AT_FDCWD, link, program, sizeof(program));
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

/* Anyone can run a folder's listener, and so lend that runner a false identity. */
static bool may_speak_for_folder(const struct process *process, struct listener *listener) {
    _cleanup_free_ char *theirs =
        xasprintf("/proc/%d/root%s", (int)process->id.pid, listener->directory);
    struct credentials credentials;
    struct stat folder, their_folder;
    struct process worker;

    if (process_find_ancestor(process->parent, WORKER_NAME, &worker, NULL) >= 0)
        return false;
    /* A pod speaks only for itself. */
    if (*listener->pod)
        return true;
    probe_note("%s", listener->directory);
    if (process_read_credentials((pid_t)process->id.pid, &credentials) < 0 ||
        stat(listener->directory, &folder) < 0 || stat(theirs, &their_folder) < 0 ||
        folder.st_dev != their_folder.st_dev || folder.st_ino != their_folder.st_ino)
        return false;

    listener->runs_as_owner = credentials.uid == folder.st_uid || credentials.uid == 0;
    return listener->runs_as_owner || folder.st_uid == 0 || (folder.st_mode & S_IWOTH) ||
           ((folder.st_mode & S_IWGRP) && credentials_have_group(&credentials, folder.st_gid));
}

/* A child has its parent's name until it becomes the worker. */
static bool is_being_forked(const struct process *process) {
    struct process parent;

    return process_read(process->parent, &parent) >= 0 && streq(parent.name, LISTENER_NAME);
}

static bool has_worker(const struct listener *listener) {
    return process_find_child((pid_t)listener->id.pid, WORKER_NAME, &(struct process){0}) >= 0;
}

/* Of two on one folder, only one can have the session: the one with a job, or else the older. */
static bool is_better(const struct listener *listener, const struct listener *rival) {
    if (listener->runs_as_owner != rival->runs_as_owner)
        return listener->runs_as_owner;
    if (has_worker(listener) != has_worker(rival))
        return has_worker(listener);
    return listener->id.start_ticks < rival->id.start_ticks;
}

static void keep_best(struct listener_facts *found, const struct listener *listener) {
    FOR_EACH(rival, found->listeners, found->count) {
        if (!streq(rival->pod, listener->pod) ||
            (!*listener->pod && !streq(rival->directory, listener->directory)))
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

static void examine(pid_t pid, bool takes_pods, struct listener_facts *found) {
    struct listener listener;
    struct process process;
    char cgroup[PATH_SIZE];

    memset(&listener, 0, sizeof(listener));
    if (process_read(pid, &process) < 0 || process.state == 'Z')
        return;

    int r = runner_program_directory(pid, LISTENER_NAME, listener.directory);
    found->n_hidden += r == -EACCES && geteuid() != 0;
    if (takes_pods)
        process_read_pod_uid(pid, listener.pod);
    if (r < 0 || is_doing_other_work(pid) || is_being_forked(&process) ||
        !may_speak_for_folder(&process, &listener))
        return;
    listener.id = process.id;
    if (process_read_cgroup(pid, cgroup, sizeof(cgroup)) >= 0)
        unit_from_cgroup(cgroup, &listener.unit);
    keep_best(found, &listener);
}

static int observe(const struct subject *subject, void *facts) {
    probe_note("/proc");
    _cleanup_closedir_ DIR *proc = directory_open("/proc");
    if (!proc)
        return negative_errno();

    for (const char *entry; (entry = directory_next(proc));) {
        char path[64], name[80];
        uint64_t pid;

        if (parse_u64(entry, 10, &pid) >= 0 && PRINT_STRING(path, "%s/comm", entry) &&
            file_read_small(dirfd(proc), path, name, sizeof(name)) > 0 &&
            streq(name, LISTENER_NAME "\n"))
            examine((pid_t)pid, subject->settings->kubernetes.pods, facts);
    }
    return 0;
}

DEFINE_USED_SIZE(listener_facts, listeners, count)

const struct probe probe_listeners = {
    .name = "listeners",
    .per = PER_NODE,
    .rounds = 1,
    .shapes = true,
    .observe = observe,
    .used_size = used_size,
};
