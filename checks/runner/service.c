/* runner.service: a runner's listener, its session with GitHub, and the programs that it needs for
 * a job. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"
#include "common/file.h"

/* GitHub deletes a runner that has been offline for this long. */
#define OFFLINE_LIMIT_USEC (14 * USEC_PER_DAY)
#define EPHEMERAL_OFFLINE_LIMIT_USEC USEC_PER_DAY
#define UNPACK_ADVICE "Unpack the runner's archive over %s again, as the runner's user."

/* Notes the programs that can be run, and returns those that once could. */
static uint64_t remember_programs(const struct subject *subject,
                                  const struct program_facts *programs) {
    char release[24];

    PRINT_STRING(release, "%" PRIx64, programs->release);
    /* A new release of the runner may bring other versions of Node, but always brings at least one.
     */
    if (programs->release && (programs->runnable & PROGRAM_NODES) &&
        !streq(ledger_recall(subject, "release"), release)) {
        uint64_t had = ledger_seen_ever(subject, "programs", 0);

        ledger_replaced(subject, "release", release, 0);
        ledger_forget(subject, "programs");
        ledger_seen_ever(subject, "programs", had & ~PROGRAM_NODES);
    }
    return ledger_seen_ever(subject, "programs", programs->runnable);
}

/* A program that has never run may stay so for good. Its finding has a subject of its own, so that
 * it hides nothing about the listener. */
static void report_never_run(const struct runner *runner, const struct program_facts *programs,
                             struct findings *findings) {
    for (unsigned program = 0; program < PROGRAM_COUNT; program++) {
        if (!programs->errors[program])
            continue;
        finding_advise(findings_add(findings, STATUS_WARN, runner->directory,
                                    "its program %s cannot be run: %s",
                                    program_path(program).string,
                                    strerror(-programs->errors[program])),
                       UNPACK_ADVICE, runner->directory);
        return;
    }
    if (!(programs->runnable & PROGRAM_NODES))
        finding_advise(findings_add(findings, STATUS_WARN, runner->directory,
                                    "it has no Node in externals, so no action in JavaScript runs"),
                       UNPACK_ADVICE, runner->directory);
}

/* A failure closes the gate, and whatever starts a runner may be about to unpack it. A runner
 * therefore fails only if it is up or we stopped it, and only on the host, where we can see its
 * programs return. */
static bool may_fail(const struct runner *runner) {
    return runner_has_host_folder(runner) &&
           (runner->listener.pid > 0 ||
            (!runner->ephemeral && (runner->stopped_by_us || runner->is_withdrawn)));
}

/* Returns whether a program that once ran is lost. That is then the finding about the runner. */
static bool report_lost_programs(const struct subject *subject, struct findings *findings) {
    const struct program_facts *programs = facts_programs(subject);
    const struct runner *runner = subject->runner;

    if (!programs || !programs->is_seen || programs->is_updating ||
        (runner->ephemeral && runner->listener.pid == 0))
        return false;

    uint64_t lost = remember_programs(subject, programs) & ~programs->runnable;
    if (!lost) {
        report_never_run(runner, programs, findings);
        return false;
    }

    unsigned program = (unsigned)__builtin_ctzll(lost);
    finding_advise(REPORT(findings, subject, may_fail(runner) ? STATUS_FAIL : STATUS_WARN,
                          "its program %s cannot be run any more: %s", program_path(program).string,
                          strerror(-(programs->errors[program] ?: -ENOENT))),
                   UNPACK_ADVICE
                   " If it was removed on purpose, run `runner-health clear runner.service`.",
                   runner->directory);
    return true;
}

static void judge_withdrawn(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    uint64_t limit_usec = runner->ephemeral ? EPHEMERAL_OFFLINE_LIMIT_USEC : OFFLINE_LIMIT_USEC;

    if (runner->out_for_usec >= limit_usec / 2)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "it has been out of service for %s, and GitHub deletes a runner that "
                              "is offline for %s",
                              DURATION(runner->out_for_usec), DURATION(limit_usec)),
                       "Bring it back before then, or it must be registered again.");
    else if (runner_starter(runner) == STARTER_LOOP && runner->stand_in.pid == 0)
        finding_advise(
            REPORT(findings, subject, STATUS_WARN,
                   "we stopped it, and it has neither a unit nor a waiting loop to start it again"),
            "Start it with `while runner-health wait %s || [ $? = 127 ]; do ./run.sh; done`.",
            runner->name);
    else
        REPORT(findings, subject, STATUS_OK, "stopped by us");
}

/* Returns NULL if the session's facts are about another listener than the present one. */
static const struct session_facts *current_session(const struct subject *subject) {
    const struct session_facts *session = facts_session(subject);

    return session && process_id_equal(session->listener, subject->runner->listener) ? session
                                                                                     : NULL;
}

/* We suspend a listener for a moment before we end it, so a single sample proves nothing. */
static bool stays_suspended(const struct subject *subject, const struct session_facts *session) {
    const struct session_facts *before = subject_sample(subject, PROBE_session)->earlier_facts;

    return session->is_suspended && before && before->is_suspended &&
           process_id_equal(before->listener, session->listener) &&
           subject->runner->placement.side != SIDE_OUT;
}

static void report_hung(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    struct finding *finding =
        REPORT(findings, subject, STATUS_WARN,
               "the listener (pid %" PRId64 ") has hung: it was offered a job, started none, and "
               "has been silent since",
               runner->listener.pid);

    if (runner_may_be_stopped(runner) && runner_is_tended(runner))
        finding_advise(
            finding,
            "If it is not restarted unasked, run `runner-health hold %s`, and then release it.",
            runner->name);
    else
        finding_advise(finding, "Restart the runner.");
}

static void judge_running(const struct subject *subject, struct findings *findings) {
    const struct session_facts *session = current_session(subject);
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
    else if (session && stays_suspended(subject, session))
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "the listener (pid %" PRId64 ") is suspended, so it gets no job",
                              runner->listener.pid),
                       "Run `kill -CONT %" PRId64 "`.", runner->listener.pid);
    else if (session && session->has_lost_service)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "the listener (pid %" PRId64
                              ") cannot reach GitHub, so it gets no job",
                              runner->listener.pid),
                       "It keeps trying. Check the network, the proxy and GitHub's status.");
    else if (runner_has_hung(subject))
        report_hung(subject, findings);
    else
        REPORT(findings, subject, STATUS_OK, "the listener is running (pid %" PRId64 "%s%s)",
               runner->listener.pid, *runner->unit.name ? ", " : "", runner->unit.name);
}

/* A folder that is gone may only be on a disk that is not mounted, so we do not forget the runner
 * unasked. */
static void judge_deleted(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    struct finding *finding =
        REPORT(findings, subject, STATUS_UNKNOWN, "its folder %s is gone", runner->directory);

    finding->required = runner->section != NULL;
    if (!runner->section)
        finding->status = STATUS_SKIP;
    else if (runner->settings.runner.enrolled)
        finding_advise(finding, "If the runner was removed, run `runner-health unenroll %s`.",
                       runner->directory);
    else
        finding_advise(finding, "If the runner was removed, delete [runner %s] at %s, and reload.",
                       runner->name, runner->section->origin);
}

/* A dead listener takes no job, so it is never worse than a warning. Failing would also keep
 * the runner from passing its gate. */
static void judge(const struct subject *subject, struct findings *findings) {
    const struct runner *runner = subject->runner;
    const struct runner_unit *unit = unit_facts_find(facts_units(subject), &runner->unit);
    const struct runner_file_facts *files = facts_runner_files(subject);

    if (runner->is_deleted) {
        judge_deleted(subject, findings);
        return;
    }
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
    if (report_lost_programs(subject, findings))
        return;
    if (current_session(subject) && current_session(subject)->is_too_old)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "GitHub refuses this runner, since its version is too old"),
                       "Update it: unpack a current release over %s. Until then it ends soon "
                       "after each start.",
                       runner->directory);
    else if (runner->listener.pid > 0)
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
    else if (files && !*files->agent_name && runner->settings.runner.enrolled &&
             runner_has_host_folder(runner))
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "no listener is running, and it is not registered"),
                       "Register it again or, if it was removed, run `runner-health unenroll %s`.",
                       runner->directory);
    else if (unit && unit->state == SERVICE_CRASHED)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%s has crashed, or was killed for memory", unit->id.name),
                       "Read its journal. If it is not started again unasked, start it.");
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
            .summary = "The runner's listener is running and can do work, unless we stopped it or "
                       "it is ephemeral.",
            .reads = "The running processes, the state of the runner's unit, and the listener's "
                     "log. As the runner's user, whether `bin/Runner.Listener`, "
                     "`bin/Runner.Worker` and each Node in `externals` can be run.",
            .limits = "Fails only if a runner on the host has lost one of those programs, outside "
                      "a self-update. Warns of any other program that cannot be run. Warns of a "
                      "listener that is missing, is suspended, has no session, cannot reach "
                      "GitHub, or is refused for its version. Warns of one that has been silent "
                      "for 10 minutes after an offer, and of two listeners on one folder. Warns of "
                      "a missing gate, of a unit without `OOMPolicy=continue`, and of a container "
                      "that the daemon could not keep out. Warns once a runner has been out for 7 "
                      "days, or half a day if it is ephemeral, since GitHub deletes it after twice "
                      "that time. Unknown while a configured runner's folder is missing.",
            .clears = "By itself, once the listener runs and works. `clear` forgets which programs "
                      "the runner had.",
            .action =
                "Start, restart or update the runner, as the finding says. In warn and enforce "
                "mode, a unit that crashed and a listener that hung are started again unasked.",
        },
    .per = PER_RUNNER,
    .needs = PROBE_BIT(listeners),
    .uses = PROBE_BIT(programs) | PROBE_BIT(session),
    .judge = judge,
};
