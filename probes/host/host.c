/* The host's clock, and the limits that make jobs fail in odd ways. */
#include <sys/inotify.h>
#include <sys/timex.h>

#include "probes/probe.h"
#include "probes/sysfs.h"

/* The kernel's bound on its error stops here. systemd goes by it too, and not by STA_UNSYNC. */
#define UNSYNCHRONISED_ERROR_USEC 16000000

static int observe_clock(const struct subject *subject, void *facts) {
    struct clock_facts *clock = facts;
    struct timex state = {0};

    probe_note("the kernel's clock");
    if (adjtimex(&state) < 0)
        return negative_errno();
    clock->synchronised = state.maxerror < UNSYNCHRONISED_ERROR_USEC;
    clock->wall_usec = (uint64_t)MAX(state.time.tv_sec, 0) * USEC_PER_SEC;
    return 0;
}

/* The number after `marker`, or with "" the first. */
static int read_number(const char *path, const char *marker, uint64_t *ret) {
    char content[8192];

    probe_note("%s", path);
    int r = file_read_small(AT_FDCWD, path, content, sizeof(content));
    if (r < 0)
        return r;

    const char *at = strstr(content, marker);
    if (!at)
        return -EBADMSG;
    *ret = strtoull(at + strlen(marker), NULL, 10);
    return 0;
}

static int observe_limits(const struct subject *subject, void *facts) {
    struct limit_facts *limits = facts;
    int r = read_number("/proc/meminfo", "MemTotal:", &limits->total_bytes) ?: read_number("/proc/meminfo", "MemAvailable:", &limits->available_bytes)
         ?: read_number("/proc/loadavg", "/", &limits->n_tasks) ?: read_number("/proc/sys/kernel/pid_max", "", &limits->pid_max)
         ?: read_number("/proc/sys/kernel/threads-max", "", &limits->threads_max);

    limits->total_bytes *= KIB;
    limits->available_bytes *= KIB;
    return r;
}

/* The limits are for each user, and counting a user's instances means a walk of all of /proc. */
static int observe_inotify(const struct subject *subject, void *facts) {
    struct inotify_facts *inotify = facts;

    probe_note("inotify");
    /* Left to the child's exit, since closing it waits some 10 ms for the kernel. */
    int fd = inotify_init1(IN_CLOEXEC);
    inotify->out_of_instances = fd < 0 && errno == EMFILE;
    inotify->out_of_watches =
        fd >= 0 && inotify_add_watch(fd, "/", IN_DELETE_SELF) < 0 && errno == ENOSPC;
    return 0;
}

const struct probe probe_clock = {
    .name = "clock",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe_clock,
};

const struct probe probe_limits = {
    .name = "limits",
    .per = PER_NODE,
    .rounds = 1,
    .observe = observe_limits,
};

const struct probe probe_inotify = {
    .name = "inotify",
    .per = PER_RUNNER,
    .rounds = 6,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe_inotify,
};
