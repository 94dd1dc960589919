#include "common/task.h"

#include <assert.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/bus.h"
#include "common/file.h"
#include "common/http.h"
#include "common/library.h"
#include "common/timer.h"

struct task {
    struct task_spec spec;
    struct task **slot; /* NULL once it is abandoned */
    pid_t pid;
    bool is_late;
    void *shared;
    sd_event_source *exit_source;
    sd_event_source *deadline_timer;
};

/* Abandoned tasks are listed until they are reaped, since nothing else points to them. */
static struct task **abandoned;
static size_t n_abandoned;
static pid_t parent_pid;

/* The lowest kept descriptor that is `first` or higher; UINT_MAX if there is none. */
static unsigned next_kept(const struct task_spec *spec, unsigned first) {
    unsigned next = UINT_MAX;

    FOR_EACH(kept, spec->kept_fds, TASK_KEPT_FDS_MAX)
        next = *kept >= (int)first ? MIN(next, (unsigned)*kept) : next;
    return next;
}

static int close_ranges_between(const struct task_spec *spec) {
#ifdef SYS_close_range
    for (unsigned first = STDERR_FILENO + 1, next = 0; next != UINT_MAX; first = next + 1) {
        next = next_kept(spec, first);
        if (next > first && syscall(SYS_close_range, first, next - 1, 0) < 0)
            return negative_errno();
    }
    return 0;
#else
    return -ENOSYS;
#endif
}

/* A stuck child must not keep a client's connection, a lock or our caller's pipes open. */
static int close_inherited(const struct task_spec *spec) {
    if (close_ranges_between(spec) >= 0)
        return 0;

    /* Linux before 5.9 has no close_range(). */
    _cleanup_closedir_ DIR *fds = opendir("/proc/self/fd");
    if (!fds)
        return negative_errno();
    for (const char *name; (name = directory_next(fds));) {
        int fd = (int)strtol(name, NULL, 10);

        if (fd > STDERR_FILENO && fd != dirfd(fds) && next_kept(spec, (unsigned)fd) != (unsigned)fd)
            close(fd);
    }
    return 0;
}

/* If the process is gone or out of our reach, our own view is the best one left. */
static int open_namespace(struct process_id process, const char *name) {
    struct stat ours, theirs;
    char path[64], own_path[64];

    PRINT_STRING(path, "/proc/%d/ns/%s", (int)process.pid, name);
    PRINT_STRING(own_path, "/proc/self/ns/%s", name);
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &theirs) >= 0 && stat(own_path, &ours) >= 0 &&
                   ours.st_ino != theirs.st_ino && process_is_alive(process)
               ? TAKE_FD(fd)
               : -1;
}

static int enter_namespaces(const struct task_spec *spec) {
    /* A pod's engine may be on its own loopback. */
    _cleanup_close_ int net_fd = open_namespace(spec->mounts_of, "net"),
                        mount_fd = open_namespace(spec->mounts_of, "mnt");

    if (net_fd >= 0)
        setns(net_fd, CLONE_NEWNET);
    if (mount_fd < 0)
        return spec->needs_mounts ? -ECANCELED : 0;
    if (spec->keeps_bus)
        bus_keep_for_later();
    if (spec->needs_curl)
        http_load();
    procfs_keep();
    library_load_no_more();
    return setns(mount_fd, CLONE_NEWNS) < 0 && spec->needs_mounts ? -ECANCELED : 0;
}

static int set_up_child(const struct task_spec *spec) {
    int r = close_inherited(spec);

    if (r >= 0 && spec->prepare)
        r = spec->prepare(spec->userdata);
    if (r >= 0 && spec->mounts_of.pid > 0)
        r = enter_namespaces(spec);
    if (r >= 0 && spec->credentials)
        r = credentials_become(spec->credentials);
    if (r < 0)
        return r;
    /* The death signal is set last, because a change of identity resets it. */
    return prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent_pid ? -ECANCELED : 0;
}

static int run_child(const struct task *task) {
    int null_fd = open("/dev/null", O_RDWR);

    if (null_fd < 0)
        return negative_errno();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(null_fd, fd) < 0)
            return negative_errno();
    return set_up_child(&task->spec) ?: task->spec.run(task->shared, task->spec.userdata);
}

static void task_free(struct task *task) {
    sd_event_source_disable_unref(task->exit_source);
    sd_event_source_disable_unref(task->deadline_timer);
    if (task->shared)
        munmap(task->shared, task->spec.shared_size);
    free(task);
}
DEFINE_CLEANUP(struct task *, task_free)

static int on_child_exit(sd_event_source *source, const siginfo_t *info, void *userdata) {
    _cleanup_(task_freep) struct task *task = userdata;
    const struct task_spec *spec = &task->spec;

    for (size_t i = n_abandoned; i-- > 0;)
        if (abandoned[i] == task)
            ARRAY_REMOVE(abandoned, n_abandoned, i);
    if (!task->slot)
        return 0;
    *task->slot = NULL;
    if (!task->is_late)
        spec->on_done(task->shared, info->si_code == CLD_EXITED ? -info->si_status : -ECANCELED,
                      spec->userdata);
    else if (spec->on_gone)
        spec->on_gone(spec->userdata);
    return 0;
}

static void ask_to_end(const struct task *task) {
    /* A child that came here would kill its siblings. */
    assert(getpid() == parent_pid);
    kill(task->pid, task->spec.grace_usec ? SIGTERM : SIGKILL);
}

static int on_deadline(sd_event_source *source, uint64_t usec, void *userdata) {
    struct task *task = userdata;

    ask_to_end(task);
    task->is_late = true;
    task->spec.on_done(task->shared, -ETIMEDOUT, task->spec.userdata);
    return 0;
}

int task_event_new(sd_event **ret) {
    sigset_t signals;

    /* glibc puts off merging small freed blocks until the next large allocation. Every child would
     * do that work again, and have to copy each page of the heap that it touches. */
    mallopt(M_MXFAST, 0);
    /* An inherited SIG_IGN would have the kernel reap children before we see their result. */
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return sd_event_new(ret);
}

static int spawn(sd_event *event, const struct task_spec *spec, struct task **slot) {
    _cleanup_(task_freep) struct task *task = xcalloc(1, sizeof(*task));

    parent_pid = getpid();
    task->spec = *spec;
    task->slot = slot;

    task->spec.shared_size = MAX(spec->shared_size, 1);
    void *shared = mmap(NULL, task->spec.shared_size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (shared == MAP_FAILED)
        return negative_errno();
    task->shared = shared;

    int r =
        timer_set(event, &task->deadline_timer, now_usec() + spec->timeout_usec, on_deadline, task);
    if (r < 0)
        return r;

    task->pid = fork();
    if (task->pid < 0)
        return negative_errno();
    if (task->pid == 0) {
        r = run_child(task);
        _exit(r < 0 ? -r : 0);
    }

    /* Later children, which may run as someone else, have no business with this mapping. */
    madvise(task->shared, task->spec.shared_size, MADV_DONTFORK);

    /* The source must not own the child, or freeing it would wait for a stuck one. */
    r = sd_event_add_child(event, &task->exit_source, task->pid, WEXITED, on_child_exit, task);
    if (r < 0) {
        kill(task->pid, SIGKILL);
        waitpid(task->pid, NULL, 0);
        return r;
    }
    /* If we were starved, a child that finished in time must be seen before its deadline. */
    sd_event_source_set_priority(task->exit_source, SD_EVENT_PRIORITY_IMPORTANT);
    *slot = TAKE_PTR(task);
    return 0;
}

int task_start(sd_event *event, const struct task_spec *spec, struct task **slot) {
    int r = spawn(event, spec, slot);

    if (r < 0)
        spec->on_done(NULL, r, spec->userdata);
    return r;
}

void *task_shared(const struct task *task) {
    return task->shared;
}

pid_t task_pid(const struct task *task) {
    return task->pid;
}

void task_set_deadline(struct task *task, uint64_t usec) {
    sd_event_source_set_time(task->deadline_timer, usec);
}

bool task_is_late(const struct task *task) {
    return task->is_late;
}

void task_cancel(struct task *task) {
    uint64_t limit_usec = now_usec() + task->spec.grace_usec, deadline_usec = 0;

    ask_to_end(task);
    if (task->spec.grace_usec &&
        sd_event_source_get_time(task->deadline_timer, &deadline_usec) >= 0)
        task_set_deadline(task, MIN(deadline_usec, limit_usec));
}

void task_abandon(struct task *task) {
    if (!task)
        return;
    ask_to_end(task);
    sd_event_source_set_enabled(task->deadline_timer, SD_EVENT_OFF);
    *TAKE_PTR(task->slot) = NULL;
    *ARRAY_APPEND(abandoned, n_abandoned) = task;
}
