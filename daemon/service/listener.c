#include "daemon/service/listener.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "common/file.h"
#include "common/quantity.h"
#include "daemon/jobs/jobs.h"
#include "daemon/service/container.h"
#include "probes/runner/listener-log.h"

#define POLL_USEC (5 * USEC_PER_MSEC)
#define PAUSE_LIMIT_USEC (2 * USEC_PER_SEC)
/* How long the daemon has to confirm a fault once the job is over. */
#define DECISION_LIMIT_USEC (10 * USEC_PER_SEC)
/* A child watches a job for this long, and then the next child takes over. */
#define JOB_WATCH_USEC (30 * USEC_PER_SEC)
#define EXIT_LIMIT_USEC (10 * USEC_PER_SEC)
/* A peer that closes the connection leaves one unread byte, and over TLS up to 86. No offer of a
 * job is that short. */
#define GOODBYE_MAX_BYTES 100
#define PIPE_BYTES MIB

/* The signal handler needs these variables, so they are global. */
static int listener_fd = -1;
static pid_t daemon_pid;

static void resume_and_exit(int signal_number) {
    pidfd_signal(listener_fd, SIGCONT); // NOLINT: it is one system call.
    _exit(ECANCELED);
}

/* The listener must not stay paused if the daemon dies. The kernel forgets the death signal when we
 * change our user, so this is called again after each log that we read as the runner. */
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

static char *list_socket_inodes(pid_t pid) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/fd", pid);
    _cleanup_closedir_ DIR *fds = opendir(path);
    struct text inodes = {0};
    char target[64];

    if (!fds)
        return NULL;
    for (const char *name; (name = directory_next(fds));)
        if (file_read_link(dirfd(fds), name, target, sizeof(target)) >= 0 &&
            after_prefix(target, "socket:"))
            text_addf(&inodes, "%s", target + strlen("socket:"));
    return text_take(&inodes);
}

static bool table_shows_unread(char *table, const char *inodes) {
    enum {
        FIELD_STATE = 3,
        FIELD_QUEUES = 4,
        FIELD_INODE = 9
    };

    for (char *line; (line = strsep(&table, "\n"));) {
        const char *fields[FIELD_INODE + 1];
        size_t count = 0;

        for (char *word; count < ELEMENTSOF(fields) && (word = strsep(&line, " "));)
            if (*word)
                fields[count++] = word;

        const char *received =
            count == ELEMENTSOF(fields) ? strchr(fields[FIELD_QUEUES], ':') : NULL;
        if (!received)
            continue;
        bool is_closed = strtoul(fields[FIELD_STATE], NULL, 16) == TCP_CLOSE_WAIT;

        if (strtoul(received + 1, NULL, 16) <= (is_closed ? GOODBYE_MAX_BYTES : 0))
            continue;

        _cleanup_free_ char *inode = xasprintf("[%s]", fields[FIELD_INODE]);
        if (strstr(inodes, inode))
            return true;
    }
    return false;
}

/* Unread bytes may be the offer of a job, which the listener could acquire as soon as it goes on.
 */
static bool listener_may_have_offer(pid_t pid) {
    _cleanup_free_ char *inodes = list_socket_inodes(pid);
    _cleanup_text_ struct text tcp = {0}, tcp6 = {0};

    if (!inodes || process_read_file(pid, "net/tcp", &tcp) < 0 ||
        table_shows_unread(tcp.data, inodes))
        return true;

    int r = process_read_file(pid, "net/tcp6", &tcp6);
    return r < 0 ? r != -ENOENT : table_shows_unread(tcp6.data, inodes);
}

/* A worker's output goes through pipes to its listener, and with ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT
 * that is its whole log. A paused listener does not read them, and a worker that is blocked on a
 * full pipe could not report its job's result. */
struct worker_pipes {
    int fds[2];
};

static int open_pipe(struct process_id worker, int number) {
    char path[64];
    struct stat status;

    /* The type is checked first, because opening a device has effects. */
    PRINT_STRING(path, "/proc/%d/fd/%d", (int)worker.pid, number);
    _cleanup_close_ int path_fd = open(path, O_PATH | O_CLOEXEC);
    if (path_fd < 0 || fstat(path_fd, &status) < 0 || !S_ISFIFO(status.st_mode) ||
        !process_is_alive(worker))
        return -EBADFD;

    PRINT_STRING(path, "/proc/self/fd/%d", path_fd);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    /* A larger pipe usually has room for the rest of the log, so that no line is lost. */
    if (fd >= 0)
        fcntl(fd, F_SETPIPE_SZ, (int)PIPE_BYTES);
    return fd;
}

static struct worker_pipes worker_pipes_open(struct process_id worker) {
    return (struct worker_pipes){
        .fds = {open_pipe(worker, STDOUT_FILENO), open_pipe(worker, STDERR_FILENO)}};
}

/* Throws away output that would soon block the worker. Its file in _diag has the same lines. */
static void worker_pipes_relieve(const struct worker_pipes *pipes) {
    char chunk[16 * KIB];
    int unread;

    FOR_EACH(fd, pipes->fds, ELEMENTSOF(pipes->fds))
        while (*fd >= 0 && ioctl(*fd, FIONREAD, &unread) >= 0 &&
               unread > fcntl(*fd, F_GETPIPE_SZ) / 4 && read(*fd, chunk, sizeof(chunk)) > 0)
            continue;
}

static void worker_pipes_close(struct worker_pipes *pipes) {
    FOR_EACH(fd, pipes->fds, ELEMENTSOF(pipes->fds))
        closep(fd);
}

/* A listener that ends gently deletes its session. After SIGKILL, the next listener may have to
 * wait for the old session to expire, so SIGKILL is used only where a job could be lost. */
static int end_paused(pid_t pid) {
    /* A listener that a script started with & ignores SIGINT, so it gets SIGTERM. */
    int gentle_signal = process_mask_has(pid, "SigIgn:", SIGINT) ? SIGTERM : SIGINT;
    int r = pidfd_signal(listener_fd, listener_may_have_offer(pid) ? SIGKILL : gentle_signal);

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

/* Waits until the listener's log is quiet. A listener that is plainly at work is then not paused,
 * and the daemon need not start a child for each look. */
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

/* Waits for the end of the job of a runner that will not call our completed hook. */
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

    int r = 0;
    if (!runner_live_job(runner))
        r = await_quiet(runner, progress);
    else if (!job_is_ending(runner_live_job(runner)))
        r = await_last_step(runner, progress);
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
