#include "checks/runner/programs.h"

#include <inttypes.h>

#include "checks/ledger.h"
#include "common/file.h"

#define UNPACK_ADVICE "Unpack the runner's archive over %s again, as the runner's user."

/* Notes the programs that can be run, and returns those that once could. */
static uint64_t remember(const struct subject *subject, const struct program_facts *programs) {
    char release[24];

    PRINT_STRING(release, "%" PRIx64, programs->release);
    /* Another release may bring other versions of Node, but always brings one. */
    if (programs->release && (programs->runnable & PROGRAM_NODES) &&
        !streq(ledger_recall(subject, "release"), release)) {
        uint64_t had = ledger_seen_ever(subject, "programs", 0);

        ledger_replaced(subject, "release", release, 0);
        ledger_forget(subject, "programs");
        ledger_seen_ever(subject, "programs", had & ~PROGRAM_NODES);
    }
    return ledger_seen_ever(subject, "programs", programs->runnable);
}

/* This may last for good, so it has a subject of its own, and hides nothing about the listener. */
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

/* A failure closes the gate, and whatever starts a runner may be about to unpack it. So a runner
 * fails only if it is up, or if we stopped it. Only on the host can we see its programs return. */
static bool may_fail(const struct runner *runner) {
    return runner_has_host_folder(runner) &&
           (runner->listener.pid > 0 ||
            (!runner->ephemeral && (runner->stopped_by_us || runner->is_withdrawn)));
}

bool report_lost_programs(const struct subject *subject, struct findings *findings) {
    const struct program_facts *programs = facts_programs(subject);
    const struct runner *runner = subject->runner;

    if (!programs || !programs->is_seen || programs->is_updating ||
        (runner->ephemeral && runner->listener.pid == 0))
        return false;

    uint64_t lost = remember(subject, programs) & ~programs->runnable;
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
