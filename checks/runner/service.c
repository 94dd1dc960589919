#include <inttypes.h>

#include "checks/check.h"

/* GitHub deletes a runner that has been offline for this long. */
#define OFFLINE_LIMIT_USEC (14 * USEC_PER_DAY)
#define EPHEMERAL_OFFLINE_LIMIT_USEC USEC_PER_DAY

static void judge_withdrawn(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    uint64_t limit_usec = runner->ephemeral ? EPHEMERAL_OFFLINE_LIMIT_USEC : OFFLINE_LIMIT_USEC;

    if (runner->out_for_usec >= limit_usec / 2)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "it has been out of service for %s, and GitHub deletes a runner that "
                              "is offline for %s",
                              DURATION(runner->out_for_usec), DURATION(limit_usec)),
                       "Bring it back before then, or it must be registered again.");
    else if (!*runner->unit.name && runner->stand_in.pid == 0 && !runner->home->is_container)
        finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "we stopped it, and it has neither a unit nor a waiting loop to start it again"),
            "Start it with `while runner-health wait %s || [ $? = 127 ]; do ./run.sh; done`.",
            runner->name);
    else
        REPORT(findings, subject, STATUS_OK, "stopped by us");
}

static void judge_running(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;

    if (runner->twin.pid > 0)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "two listeners run on its folder (pids %" PRId64 " and %" PRId64
                              "), and only one can have its session",
                              runner->listener.pid, runner->twin.pid),
                       runner_may_be_stopped(runner) && runner_is_tended(runner)
                           ? "`runner-health hold %s` ends both between jobs; then release it."
                           : "End one listener of %s between jobs.",
                       runner->name);
    else if (runner_lacks_session(subject))
        finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "the listener (pid %" PRId64 ") has no session with GitHub, so it gets no job",
                   runner->listener.pid),
            facts_session(subject)->has_conflict
                ? "Another session has its name. One that a killed listener left ends by itself."
                : "It tries again every 30 s. Its log in _diag has the cause.");
    else
        REPORT(findings, subject, STATUS_OK, "the listener is running (pid %" PRId64 "%s%s)",
               runner->listener.pid, *runner->unit.name ? ", " : "", runner->unit.name);
}

/* A dead listener takes no job, so it is never worse than a warning. Failing would also keep
 * the runner from passing its gate. */
static void judge(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    const struct runner_unit *unit = unit_facts_find(facts_units(subject), &runner->unit);

    if (unit && !unit->has_gate && runner->settings.runner.enrolled)
        finding_advise(findings_add(findings, STATUS_WARN, unit->id.name,
                                    "the unit has no gate, so a boot or a manual start brings it "
                                    "up even when sick or held"),
                       "Run `runner-health enroll %s` again.", runner->directory);
    else if (unit && unit->stops_on_oom && runner->settings.runner.enrolled)
        finding_advise(findings_add(findings, STATUS_WARN, unit->id.name,
                                    "systemd stops the whole unit if one step is killed for "
                                    "memory"),
                       "Run `runner-health enroll %s` again, which sets OOMPolicy=continue.",
                       runner->directory);
    if (runner->cannot_be_held_back && runner->settings.runner.enrolled)
        finding_advise(
            findings_add(findings, STATUS_WARN, runner_address(runner),
                         "it cannot be taken out of service, so a fault would refuse its jobs"),
            CONTAINER_ADVICE);
    if (runner->listener.pid > 0)
        judge_running(subject, findings);
    else if (facts_listeners(subject)->n_hidden > 0)
        finding_advise(REPORT(findings, subject, STATUS_UNKNOWN,
                              "a listener of another user cannot be looked at"),
                       "Run as root.");
    else if (runner->stopped_by_us)
        judge_withdrawn(subject, findings);
    else if (runner->is_withdrawn)
        REPORT(findings, subject, STATUS_OK, "stopped by us");
    else if (runner->ephemeral)
        REPORT(findings, subject, STATUS_SKIP, "ephemeral, and between jobs");
    else if (unit && unit->state == SERVICE_ENDED)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%s has ended, and nobody asked systemd to stop it", unit->id.name),
                       "Read its journal and start it. [local] restart_dead does that unasked.");
    else
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "no listener is running, and we did not stop it"),
                       "Start the runner, if it should take jobs.");
}

const struct check check_runner_service = {
    .manual =
        {
            .summary = "The runner's listener is running, unless we stopped it or it is ephemeral.",
            .reads = "The running processes, the state of the runner's unit, and what the "
                     "listener's log says of its session.",
            .limits =
                "Only warns: of a missing listener or gate, of a unit without "
                "`OOMPolicy=continue`, of a container that cannot be held "
                "back, of a listener that has no session or a "
                "twin on its folder, and of a runner that has been out for half the time after "
                "which GitHub deletes it (14 days, or 1 day if it is ephemeral).",
            .clears = "By itself, once the listener runs.",
            .action = "Start the runner. With `[local] restart_dead`, a unit that something else "
                      "killed is started again unasked.",
        },
    .per = PER_RUNNER,
    .needs = PROBE_BIT(listeners),
    .uses = PROBE_BIT(session),
    .judge = judge,
};
