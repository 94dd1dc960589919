#include "daemon/service/listener.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "common/file.h"
#include "daemon/jobs/jobs.h"
#include "daemon/service/container.h"
#include "daemon/service/listener-io.h"
#include "probes/runner/listener-log.h"

#define POLL_USEC (5 * USEC_PER_MSEC)
#define PAUSE_LIMIT_USEC (2 * USEC_PER_SEC)
/* How long the daemon has to confirm a fault once the job is over. */
#define DECISION_LIMIT_USEC (10 * USEC_PER_SEC)
/* One child watches a job for this long, and then the next takes over. */
#define JOB_WATCH_USEC (30 * USEC_PER_SEC)
#define EXIT_LIMIT_USEC (10 * USEC_PER_SEC)

/* For the signal handler. */
static int listener_fd = -1;
static pid_t daemon_pid;

static void resume_and_exit(int signal_number) {
    pidfd_signal(listener_fd, SIGCONT); // NOLINT: it is one system call.
    _exit(ECANCELED);
}

/* If the daemon dies, the listener must not stay paused. A change of user undoes this. */
static void resume_on_daemon_death(void) {
    sigset_t signals;

    signal(SIGTERM, resume_and_exit);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != daemon_pid)
        resume_and_exit(SIGTERM);
}

static int read_activity(const struct runner *runner, enum listener_activity *ret) {
    int r = listener_log_read(runner, ret);

    resume_on_daemon_death();
    return r;
}

static bool has_exited(int pidfd, uint64_t timeout_usec) {
    return poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1,
                (int)(timeout_usec / USEC_PER_MSEC)) > 0;
}

static bool all_threads_stopped(pid_t pid) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/task", pid);
    _cleanup_closedir_ DIR *threads = opendir(path);
    struct process thread;

    for (const char *name; threads && (name = directory_next(threads));)
        if (process_read((pid_t)strtol(name, NULL, 10), &thread) >= 0 &&
            !strchr("TtZ", thread.state))
            return false;
    return threads || errno == ENOENT;
}

static int pause_listener(pid_t pid) {
    uint64_t limit_usec = now_usec() + PAUSE_LIMIT_USEC;
    int r = pidfd_signal(listener_fd, SIGSTOP);

    while (r >= 0 && !all_threads_stopped(pid)) {
        if (now_usec() > limit_usec)
            return -EBUSY;
        sleep_usec(USEC_PER_MSEC / 2);
    }
    return r;
}

/* A gentle end deletes its session. After SIGKILL, the next listener may have to wait for that. */
static int end_paused(pid_t pid) {
    /* A listener that a script started with & ignores SIGINT, so it gets SIGTERM. */
    bool ignores_interrupt = process_mask_has(pid, "SigIgn:", SIGINT);
    int r = pidfd_signal(listener_fd, listener_may_have_offer(pid) ? SIGKILL
                                      : ignores_interrupt          ? SIGTERM
                                                                   : SIGINT);

    if (r < 0)
        return r;
    pidfd_signal(listener_fd, SIGCONT);
    if (!has_exited(listener_fd, EXIT_LIMIT_USEC))
        pidfd_signal(listener_fd, SIGKILL);
    return has_exited(listener_fd, EXIT_LIMIT_USEC) ? 0 : -EIO;
}

/* The worker reports its job's result itself, so it can finish while the listener is paused. */
static int await_worker(struct process_id worker, const struct progress *progress) {
    _cleanup_close_ int fd = process_open(worker);
    uint64_t limit_usec = now_usec() + JOB_ENDING_LIMIT_USEC;

    if (fd < 0)
        return fd == -ESRCH ? 0 : fd;
    _cleanup_(worker_pipes_close) struct worker_pipes pipes = worker_pipes_open(worker);

    while (!has_exited(fd, POLL_USEC)) {
        worker_pipes_relieve(&pipes);
        if (progress->side == SIDE_IN)
            return -EBUSY;
        if (now_usec() > limit_usec)
            return -ETIMEDOUT;
    }
    return 0;
}

static int await_decision(const struct progress *progress) {
    for (uint64_t limit_usec = now_usec() + DECISION_LIMIT_USEC;
         progress->side == SIDE_AS_IS && now_usec() < limit_usec;)
        sleep_usec(POLL_USEC);
    return progress->side == SIDE_OUT ? 0 : -EBUSY;
}

static int examine_paused(const struct desired *desired, struct progress *progress) {
    const struct runner *runner = desired->runner;
    enum listener_activity activity;
    struct process worker;
    int r = process_find_child((pid_t)runner->listener.pid, WORKER_NAME, &worker);
    bool has_worker = r >= 0;

    if (r < 0 && r != -ESRCH)
        return r;
    if (has_worker && !process_id_equal(worker.id, runner_worker(runner)))
        return -EBUSY;

    /* Once the hook has returned, the next job may be acquired even before this worker exits. */
    if (!has_worker || !desired->hook_open || now_usec() > desired->hook_usec + HOOK_PAUSE_USEC) {
        r = read_activity(runner, &activity);
        if (r < 0)
            return r;
        if (activity != LISTENER_QUIET && !(has_worker && activity == LISTENER_WITH_JOB))
            return -EBUSY;
    }
    progress->holds_listener = true;
    r = has_worker ? await_worker(worker.id, progress) : 0;
    return r < 0 ? r : await_decision(progress);
}

/* Spares a listener that is plainly at work the pause, and the daemon a child for each look. */
static int await_quiet(const struct runner *runner, const struct progress *progress) {
    uint64_t limit_usec = now_usec() + runner->settings.local.quiet_usec + USEC_PER_SEC;
    enum listener_activity activity;
    struct process worker;

    for (;; sleep_usec(10 * POLL_USEC)) {
        int r = read_activity(runner, &activity);
        if (r < 0 || activity == LISTENER_QUIET || has_exited(listener_fd, 0))
            return r;
        if (progress->side == SIDE_IN || now_usec() > limit_usec ||
            process_find_child((pid_t)runner->listener.pid, WORKER_NAME, &worker) >= 0)
            return -EBUSY;
    }
}

/* For a runner that will not call our completed hook. */
static int await_last_step(const struct runner *runner, const struct progress *progress) {
    for (uint64_t limit_usec = now_usec() + JOB_WATCH_USEC;
         progress->side != SIDE_IN && now_usec() < limit_usec &&
         process_is_alive(runner_worker(runner));
         sleep_usec(10 * POLL_USEC)) {
        bool has_ended = worker_log_shows_end(runner);

        resume_on_daemon_death();
        if (has_ended)
            return 0;
    }
    return -EBUSY;
}

/* An ephemeral listener exits after its job, and only its successor must be kept from starting. */
static int await_own_end(struct progress *progress) {
    uint64_t limit_usec = now_usec() + JOB_ENDING_LIMIT_USEC;

    container_pause_wrapper(&progress->receipt);
    progress->holds_listener = true;
    while (!has_exited(listener_fd, 10 * POLL_USEC))
        if (progress->side == SIDE_IN || now_usec() > limit_usec)
            return -EBUSY;
    return 0;
}

int listener_end(const struct desired *desired, struct progress *progress) {
    const struct runner *runner = desired->runner;
    pid_t pid = (pid_t)runner->listener.pid;

    daemon_pid = getppid();
    listener_fd = process_open(runner->listener);
    if (listener_fd < 0)
        return listener_fd == -ESRCH ? -EBUSY : listener_fd;
    resume_on_daemon_death();
    if (runner->ephemeral && job_is_ending(runner_live_job(runner)))
        return await_own_end(progress);

    int r = job_is_ending(runner_live_job(runner)) ? 0
            : !runner_live_job(runner)             ? await_quiet(runner, progress)
                                                   : await_last_step(runner, progress);
    if (r >= 0)
        r = pause_listener(pid);
    if (r >= 0)
        r = examine_paused(desired, progress);
    if (r >= 0) {
        container_pause_wrapper(&progress->receipt);
        r = end_paused(pid);
    }
    pidfd_signal(listener_fd, SIGCONT);
    return r == -ESRCH ? -EBUSY : r;
}
