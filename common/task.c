#include "common/task.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/timer.h"

struct task {
    struct task_spec spec;
    pid_t pid;
    void *shared;
    sd_event_source *exit_source;
    sd_event_source *deadline_timer;
};

static bool is_kept(const int *kept_fds, int fd) {
    FOR_EACH(kept, kept_fds, TASK_KEPT_FDS_MAX)
        if (*kept == fd)
            return true;
    return false;
}

static int close_ranges_between(const int *kept_fds) {
#ifdef SYS_close_range
    for (unsigned first = STDERR_FILENO + 1, next = 0; next != UINT_MAX; first = next + 1) {
        next = UINT_MAX;
        FOR_EACH(kept, kept_fds, TASK_KEPT_FDS_MAX)
            if (*kept >= (int)first)
                next = MIN(next, (unsigned)*kept);
        if (next > first && syscall(SYS_close_range, first, next - 1, 0) < 0)
            return negative_errno();
    }
    return 0;
#else
    return -ENOSYS;
#endif
}

/* A stuck child must not keep a client's connection, a lock or our caller's pipes open. */
static int close_inherited(const int *kept_fds) {
    int null_fd = open("/dev/null", O_RDWR);

    if (null_fd < 0)
        return negative_errno();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(null_fd, fd) < 0)
            return negative_errno();
    if (close_ranges_between(kept_fds) >= 0)
        return 0;

    /* Linux before 5.9 has no close_range(). */
    _cleanup_closedir_ DIR *fds = opendir("/proc/self/fd");
    if (!fds)
        return negative_errno();
    for (const char *name; (name = directory_next(fds));) {
        int fd = (int)strtol(name, NULL, 10);

        if (fd > STDERR_FILENO && fd != dirfd(fds) && !is_kept(kept_fds, fd))
            close(fd);
    }
    return 0;
}

/* If the process is gone or out of our reach, our own view is the best one left. */
static void enter_namespace(struct process_id process, const char *name, int type) {
    struct stat ours, theirs;
    char path[64], own_path[64];

    PRINT_STRING(path, "/proc/%d/ns/%s", (int)process.pid, name);
    PRINT_STRING(own_path, "/proc/self/ns/%s", name);
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &theirs) >= 0 && stat(own_path, &ours) >= 0 &&
        ours.st_ino != theirs.st_ino && process_is_alive(process))
        setns(fd, type);
}

static int run_child(const struct task *task, pid_t parent) {
    const struct task_spec *spec = &task->spec;
    int r = close_inherited(spec->kept_fds);

    if (r >= 0 && spec->prepare)
        r = spec->prepare(spec->userdata);
    if (r >= 0 && spec->mounts_of.pid > 0) {
        /* A pod's engine may be on its own loopback. The mounts go last, since /proc changes. */
        enter_namespace(spec->mounts_of, "net", CLONE_NEWNET);
        enter_namespace(spec->mounts_of, "mnt", CLONE_NEWNS);
    }
    if (r >= 0 && spec->credentials)
        r = credentials_become(spec->credentials);
    if (r < 0)
        return r;

    /* Last, because a change of identity resets it. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        return -ECANCELED;
    return spec->run(task->shared, spec->userdata);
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
    struct task *task = userdata;

    task->spec.on_exit(task, info->si_code == CLD_EXITED ? -info->si_status : -ECANCELED,
                       task->spec.userdata);
    task_free(task);
    return 0;
}

static int on_deadline(sd_event_source *source, uint64_t usec, void *userdata) {
    struct task *task = userdata;

    kill(task->pid, SIGKILL);
    if (task->spec.on_late)
        task->spec.on_late(task, task->spec.userdata);
    return 0;
}

int task_event_new(sd_event **ret) {
    sigset_t signals;

    /* An inherited SIG_IGN would have the kernel reap children before we see their result. */
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return sd_event_new(ret);
}

int task_start(sd_event *event, const struct task_spec *spec, struct task **ret) {
    _cleanup_(task_freep) struct task *task = xcalloc(1, sizeof(*task));
    pid_t parent = getpid();

    task->spec = *spec;
    if (spec->shared_size > 0) {
        void *shared = mmap(NULL, spec->shared_size, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (shared == MAP_FAILED)
            return negative_errno();
        task->shared = shared;
    }
    int r =
        timer_set(event, &task->deadline_timer, now_usec() + spec->timeout_usec, on_deadline, task);
    if (r < 0)
        return r;

    task->pid = fork();
    if (task->pid < 0)
        return negative_errno();
    if (task->pid == 0) {
        r = run_child(task, parent);
        _exit(r < 0 ? -r : 0);
    }

    /* Later children, which may run as someone else, have no business with this mapping. */
    if (task->shared)
        madvise(task->shared, spec->shared_size, MADV_DONTFORK);

    /* The source must not own the child, or freeing it would wait for a stuck one. */
    r = sd_event_add_child(event, &task->exit_source, task->pid, WEXITED, on_child_exit, task);
    if (r < 0) {
        kill(task->pid, SIGKILL);
        waitpid(task->pid, NULL, 0);
        return r;
    }
    /* If we were starved, a child that finished in time must be seen before its deadline. */
    sd_event_source_set_priority(task->exit_source, SD_EVENT_PRIORITY_IMPORTANT);
    *ret = TAKE_PTR(task);
    return 0;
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

void task_abandon(struct task *task) {
    if (!task)
        return;
    kill(task->pid, SIGKILL);
    task_free(task);
}
