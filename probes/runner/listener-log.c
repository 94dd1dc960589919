#include "probes/runner/listener-log.h"

#include "probes/probe.h"
#include "probes/runner/listener-story.h"
#include "probes/sysfs.h"

/* A dropped poll alone logs some 10 KiB of stack traces. */
#define TAIL_BYTES (256 * KIB)

/* The log that the process has open. Any `config.sh` or `--version` makes a newer one beside it,
 * and in a container its path is not ours. */
static int open_own_log(struct process_id process, const char *prefix) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/fd", (int)process.pid);
    _cleanup_closedir_ DIR *fds = opendir(path);
    char target[PATH_SIZE + 64];

    for (const char *name; fds && (name = directory_next(fds));) {
        if (file_read_link(dirfd(fds), name, target, sizeof(target)) < 0 ||
            !after_prefix(path_basename(target), prefix) || !ends_with(target, ".log"))
            continue;
        /* O_PATH comes first, because really opening a device has effects. */
        _cleanup_close_ int fd = openat(dirfd(fds), name, O_PATH | O_CLOEXEC);
        struct stat status;

        PRINT_STRING(target, "/proc/self/fd/%d", fd);
        if (fd >= 0 && fstat(fd, &status) >= 0 && S_ISREG(status.st_mode))
            return open(target, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    return -1;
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

/* Opens the log as the runner's user. *ret is negative if there is none that can be read. */
static int open_newest_log(const struct runner *runner, int *ret) {
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&runner->credentials);
    _cleanup_free_ char *path = borrowed < 0 ? NULL : find_newest_log(runner->directory);
    struct stat status;

    if (path && stat(path, &status) >= 0 && S_ISREG(status.st_mode))
        *ret = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    return MIN(borrowed, 0);
}

/* Reads the end of a log. *ret is empty if there is no file. */
static int read_tail(int fd, char **ret, uint64_t *ret_written_wall_usec) {
    struct stat status = {0};

    if (fd >= 0 && fstat(fd, &status) < 0)
        return negative_errno();
    size_t size = MIN((size_t)status.st_size, TAIL_BYTES);

    *ret = xcalloc(size + 1, 1);
    *ret_written_wall_usec = timespec_usec(status.st_mtim);
    return fd >= 0 && pread(fd, *ret, size, status.st_size - (off_t)size) < 0 ? negative_errno()
                                                                              : 0;
}

static int read_story(const struct runner *runner, struct listener_story *ret,
                      uint64_t *ret_written_wall_usec) {
    _cleanup_close_ int fd = open_own_log(runner->listener, "Runner_");
    _cleanup_free_ char *tail = NULL;
    int r = fd < 0 ? open_newest_log(runner, &fd) : 0;

    r = r ?: read_tail(fd, &tail, ret_written_wall_usec);
    if (r >= 0)
        *ret = listener_story_parse(tail);
    return r;
}

/* A date in the future, after a step of the clock, must not count as recent for ever. */
static uint64_t distance_usec(uint64_t wall_usec) {
    uint64_t now_wall_usec = clock_usec(CLOCK_REALTIME);

    return MAX(usec_between(wall_usec, now_wall_usec), usec_between(now_wall_usec, wall_usec));
}

int listener_log_read(const struct runner *runner, enum listener_activity *ret) {
    struct listener_story story;
    uint64_t written_wall_usec;
    int r = read_story(runner, &story, &written_wall_usec);

    if (r < 0)
        return r;
    uint64_t still_usec = distance_usec(written_wall_usec);

    if (story.has_offer && still_usec < OFFER_SILENCE_USEC &&
        (!story.offer_wall_usec || distance_usec(story.offer_wall_usec) < OFFER_LIMIT_USEC))
        *ret = LISTENER_ACTIVE;
    /* Where a version words its lines otherwise, the quiet time alone decides. */
    else if ((story.is_polling && !story.has_job) ||
             still_usec >= runner->settings.local.quiet_usec)
        *ret = LISTENER_QUIET;
    else
        *ret = story.watches_worker ? LISTENER_WITH_JOB : LISTENER_ACTIVE;
    return 0;
}

bool worker_log_shows_end(const struct runner *runner) {
    _cleanup_close_ int fd = open_own_log(runner_worker(runner), "Worker_");
    _cleanup_free_ char *tail = NULL;

    return read_tail(fd, &tail, &(uint64_t){0}) >= 0 && strstr(tail, "JobRunner] Finalize job");
}

static int observe(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    struct session_facts *session = facts;
    struct listener_story story = {0};
    uint64_t written_wall_usec = 0;
    struct process listener;

    probe_note("%s/_diag", runner->directory);
    int r = runner->listener.pid > 0 || runner_has_host_folder(runner)
                ? read_story(runner, &story, &written_wall_usec)
                : 0;

    session->listener = runner->listener;
    session->is_missing = story.lacks_session;
    session->has_conflict = story.has_conflict;
    session->is_too_old = story.is_too_old;
    session->has_lost_service = story.lost_service_wall_usec &&
                                distance_usec(story.lost_service_wall_usec) < RETRY_SILENCE_USEC;
    session->has_log = written_wall_usec > 0;
    session->failed_call_wall_usec = story.failed_call_wall_usec;
    session->is_stuck_on_offer =
        story.is_offer_certain &&
        usec_between(written_wall_usec, clock_usec(CLOCK_REALTIME)) > OFFER_LIMIT_USEC;
    session->is_suspended = runner->listener.pid > 0 &&
                            process_read((pid_t)runner->listener.pid, &listener) >= 0 &&
                            listener.state == 'T';
    return r;
}

const struct probe probe_session = {
    .name = "session",
    .per = PER_RUNNER,
    .rounds = 3,
    .as_runner = true,
    .observe = observe,
};
