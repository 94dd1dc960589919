/* host.clock and host.limits: whether the clock can be trusted, and whether the host has the
 * resources for another job. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"

#define TASKS_WARN_PERCENT 90

static void judge_clock(const struct subject *subject, struct findings *findings) {
    const struct clock_facts *clock = facts_clock(subject);

    /* The last trusted time is kept only to the hour, so that the state is not saved in every
     * round. */
    uint64_t trusted_usec =
        USEC_PER_HOUR *
        ledger_best_ever(subject, "trusted hour",
                         clock->synchronised ? clock->wall_usec / USEC_PER_HOUR : 0);
    uint64_t behind_usec = usec_between(clock->wall_usec, trusted_usec);
    struct finding *finding;

    if (clock->synchronised) {
        REPORT(findings, subject, STATUS_OK, "the clock is synchronised");
        return;
    }
    if (behind_usec > subject->settings->host.max_skew_usec)
        finding = REPORT(
            findings, subject, STATUS_FAIL,
            "the clock is not synchronised, and is at least %s behind: it has already been %s",
            DURATION(behind_usec), DATE(trusted_usec));
    else
        finding = REPORT(findings, subject, STATUS_WARN, "the clock is not synchronised");
    finding->may_pass = true;
    finding_advise(
        finding,
        "See `timedatectl`. GitHub refuses the token of a runner whose clock is minutes off.");
}

static void judge_memory(const struct subject *subject, const struct limit_facts *limits,
                         struct findings *findings) {
    const struct settings *settings = subject->settings;
    bool busy = false;

    FOR_EACH(runner, subject->world->runners, subject->world->n_runners)
        busy |= job_runs_steps(runner_live_job(*runner)) || job_is_ending(runner_live_job(*runner));

    /* A running job may use all the memory, so a shortage fails only on an idle host. */
    enum status status = STATUS_OK;
    if (!busy && limit_is_below(&settings->host.memory_fail_below, limits->available_bytes,
                                limits->total_bytes))
        status = STATUS_FAIL;
    else if (limit_is_below(&settings->host.memory_warn_below, limits->available_bytes,
                            limits->total_bytes))
        status = STATUS_WARN;

    struct finding *finding =
        findings_add(findings, status, "memory", "%s of %s is available",
                     BYTES(limits->available_bytes), BYTES(limits->total_bytes));
    finding->may_pass = true;
    if (status != STATUS_OK)
        finding_advise(finding, "Look for leftover processes, and for files in /dev/shm.");
}

static void judge_inotify(const struct subject *subject, struct findings *findings) {
    const struct inotify_facts *inotify = facts_inotify(subject);

    if (!inotify || !(inotify->out_of_instances || inotify->out_of_watches))
        return;

    const char *what = inotify->out_of_instances ? "instances" : "watches";
    struct finding *finding = findings_add(findings, STATUS_WARN, "inotify",
                                           "the user of runner %s has used up its inotify %s",
                                           subject->runner->name, what);
    finding->runner = subject->runner;
    finding_advise(finding, "Raise the sysctl fs.inotify.max_user_%s. Jobs see \"%s\".", what,
                   inotify->out_of_instances ? "too many open files" : "no space left on device");
}

static void judge_limits(const struct subject *subject, struct findings *findings) {
    const struct limit_facts *limits = facts_limits(subject);
    uint64_t max_tasks = MIN(limits->pid_max, limits->threads_max);
    bool crowded = limits->n_tasks * 100 > max_tasks * TASKS_WARN_PERCENT;

    judge_memory(subject, limits, findings);

    struct finding *finding =
        findings_add(findings, crowded ? STATUS_WARN : STATUS_OK, "pids",
                     "%" PRIu64 " of %" PRIu64 " are in use", limits->n_tasks, max_tasks);
    if (crowded)
        finding_advise(finding, "Look for leftover processes, or raise the sysctl kernel.%s.",
                       limits->pid_max < limits->threads_max ? "pid_max" : "threads-max");
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        struct subject of_runner = subject_of_runner(subject->world, *runner);
        judge_inotify(&of_runner, findings);
    }
}

const struct check check_host_clock = {
    .manual =
        {
            .summary = "The host's clock is synchronised.",
            .reads = "The kernel's bound on the clock's error, as `timedatectl` does.",
            .limits = "Warns if it is not. Fails if it has also fallen more than `[host] max_skew` "
                      "behind a time that it showed while synchronised. We ask no time server, so "
                      "a clock that runs ahead is only a warning.",
            .clears = "By itself, once the clock is synchronised.",
            .action = "Start a time service, and order the runner's unit after `time-sync.target`.",
        },
    .per = PER_NODE,
    .needs = PROBE_BIT(clock),
    .judge = judge_clock,
};

const struct check check_host_limits = {
    .manual =
        {
            .summary = "The host has memory, process ids and inotify instances to spare.",
            .reads = "`/proc/meminfo`, the number of threads, and whether each runner's user can "
                     "still make an inotify instance and a watch.",
            .limits =
                "Warns below `[host] memory_warn_below`, above 90% of the process ids, and when "
                "inotify is used up. Fails below `[host] memory_fail_below` while no job runs.",
            .clears = "By itself.",
            .action = "End leftover processes, or raise the sysctl that the finding names.",
        },
    .per = PER_NODE,
    .needs = PROBE_BIT(limits),
    .uses = PROBE_BIT(inotify),
    .judge = judge_limits,
};
