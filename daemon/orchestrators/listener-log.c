#include "daemon/orchestrators/listener-log.h"

#include "common/file.h"

/* The service gives up on an acquire, and offers the job again, after a minute. */
#define ACQUIRE_LIMIT_USEC USEC_PER_MINUTE
/* A dropped poll alone logs some 10 KiB of stack traces. */
#define TAIL_BYTES (64 * KIB)

static bool has_any(const char *line, const char *const *marks) {
    for (; *marks; marks++)
        if (strstr(line, *marks))
            return true;
    return false;
}

/* The log that the process has open. Any `config.sh` or `--version` makes a newer one beside it. */
static char *find_open_log(struct process_id process, const char *prefix) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/fd", (int)process.pid);
    _cleanup_closedir_ DIR *fds = opendir(path);
    char target[PATH_SIZE + 64];

    for (const char *name; fds && (name = directory_next(fds));)
        if (file_read_link(dirfd(fds), name, target, sizeof(target)) >= 0 &&
            after_prefix(path_basename(target), prefix) && ends_with(target, ".log"))
            return xstrdup(target);
    return NULL;
}

/* Names hold the date and time, so the newest sorts last. */
static char *find_newest_log(const char *directory) {
    _cleanup_free_ char *folder = xasprintf("%s/_diag", directory), *newest = NULL;
    _cleanup_closedir_ DIR *logs = opendir(folder);

    for (const char *name; logs && (name = directory_next(logs));)
        if (after_prefix(name, "Runner_") && ends_with(name, ".log") &&
            (!newest || strcmp(name, newest) > 0))
            replace_string(&newest, xstrdup(name));
    return newest ? xasprintf("%s/%s", folder, newest) : NULL;
}

/* Empty if the file cannot be read. Its date then decides alone. */
static const char *read_tail(const char *path, off_t size, char buffer[static TAIL_BYTES]) {
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    ssize_t length =
        fd < 0 ? 0 : pread(fd, buffer, TAIL_BYTES - 1, MAX(size - (off_t)TAIL_BYTES + 1, 0));

    buffer[MAX(length, 0)] = '\0';
    return trim(buffer);
}

/* Whether the last "Job request 0 for plan ID job ID received" is followed by that job's end. */
static bool last_job_is_finished(const char *tail) {
    const char *received = NULL;

    for (const char *at = tail; (at = strstr(at, " for plan ")); at++)
        received = at;

    const char *id = received ? strstr(received, " job ") : NULL;
    _cleanup_free_ char *finished = id ? xasprintf("finish job request for%.41s", id) : NULL;
    return !received || (finished && strstr(received, finished));
}

int listener_log_read(const struct runner *runner, enum listener_activity *ret) {
    /* The last line while a request for a job is open, while a started job runs, and while it polls
     * after its start or a job. Where a version words them otherwise, the quiet time alone decides.
     */
    static const char *const acquiring[] = {"CredentialManager]", "OAuthAccessTokenCredential]",
                                            "Start renew job request", NULL};
    static const char *const with_job[] = {"Entering StartMonitor", NULL};
    static const char *const polling[] = {"Set runner/worker IPC timeout",
                                          "Continue to get messages with new status", NULL};

    _cleanup_free_ char *path = find_open_log(runner->listener, "Runner_");
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&runner->credentials);
    struct stat status;

    if (borrowed < 0)
        return borrowed;
    path = path ?: find_newest_log(runner->directory);
    *ret = LISTENER_QUIET;
    if (!path || stat(path, &status) < 0)
        return 0;

    /* A date in the future, after a step of the clock, must not count as activity for ever. */
    uint64_t written_usec = timespec_usec(status.st_mtim),
             now_wall_usec = clock_usec(CLOCK_REALTIME);
    uint64_t age_usec =
        MAX(usec_between(written_usec, now_wall_usec), usec_between(now_wall_usec, written_usec));
    _cleanup_free_ char *buffer = xcalloc(1, TAIL_BYTES);
    const char *tail = read_tail(path, status.st_size, buffer), *line = strrchr(tail, '\n') ?: tail;

    if (has_any(line, polling) && last_job_is_finished(tail))
        return 0;
    if (age_usec <
        (has_any(line, acquiring) ? ACQUIRE_LIMIT_USEC : runner->settings.local.quiet_usec))
        *ret = has_any(line, with_job) ? LISTENER_WITH_JOB : LISTENER_ACTIVE;
    return 0;
}

bool worker_log_shows_end(const struct runner *runner) {
    _cleanup_free_ char *path = find_open_log(runner->worker, "Worker_"),
                        *buffer = xcalloc(1, TAIL_BYTES);
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&runner->credentials);
    struct stat status;

    return path && borrowed >= 0 && stat(path, &status) >= 0 &&
           strstr(read_tail(path, status.st_size, buffer), "JobRunner] Finalize job");
}
