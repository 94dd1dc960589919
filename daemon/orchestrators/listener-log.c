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

/* Names hold the date and time, so the newest sorts last. */
static int open_newest(const char *directory) {
    _cleanup_free_ char *path = xasprintf("%s/_diag", directory), *newest = NULL;
    _cleanup_closedir_ DIR *logs = opendir(path);

    if (!logs)
        return negative_errno();
    for (const char *name; (name = directory_next(logs));)
        if (after_prefix(name, "Runner_") && ends_with(name, ".log") &&
            (!newest || strcmp(name, newest) > 0))
            replace_string(&newest, xstrdup(name));
    if (!newest)
        return -ENOENT;

    int fd = openat(dirfd(logs), newest, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    return fd < 0 ? negative_errno() : fd;
}

static const char *read_tail(int fd, off_t size, char buffer[static TAIL_BYTES]) {
    ssize_t length = pread(fd, buffer, TAIL_BYTES - 1, MAX(size - (off_t)TAIL_BYTES + 1, 0));

    buffer[MAX(length, 0)] = '\0';
    return trim(buffer);
}

/* Whether the last job that the tail mentions as received is also mentioned as finished. */
static bool last_job_is_finished(const char *tail) {
    const char *received = NULL;

    for (const char *at = tail; (at = strstr(at, "JobDispatcher] Job request ")); at++)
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

    _cleanup_(credentials_return) int borrowed = credentials_borrow(&runner->credentials);
    if (borrowed < 0)
        return borrowed;

    _cleanup_close_ int fd = open_newest(runner->directory);
    struct stat status;

    *ret = LISTENER_QUIET;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fd == -ENOENT ? 0 : fd < 0 ? fd : negative_errno();

    /* A date in the future, after a step of the clock, must not count as activity for ever. */
    uint64_t written_usec = timespec_usec(status.st_mtim),
             now_wall_usec = clock_usec(CLOCK_REALTIME);
    uint64_t age_usec =
        MAX(usec_between(written_usec, now_wall_usec), usec_between(now_wall_usec, written_usec));
    _cleanup_free_ char *buffer = xcalloc(1, TAIL_BYTES);
    const char *tail = read_tail(fd, status.st_size, buffer), *line = strrchr(tail, '\n') ?: tail;

    if (has_any(line, polling) && last_job_is_finished(tail))
        return 0;
    if (age_usec <
        (has_any(line, acquiring) ? ACQUIRE_LIMIT_USEC : runner->settings.local.quiet_usec))
        *ret = has_any(line, with_job) ? LISTENER_WITH_JOB : LISTENER_ACTIVE;
    return 0;
}
