#include "checks/runner/programs.h"

#include <inttypes.h>

#include "checks/ledger.h"
#include "common/file.h"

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

static uint64_t list_broken(const struct program_facts *programs) {
    uint64_t broken = 0;

    for (unsigned program = 0; program < PROGRAM_COUNT; program++)
        broken |= programs->errors[program] ? BIT(program) : 0;
    return broken;
}

/* A failure closes the gate, and whatever starts a runner may be about to unpack it. So a runner
 * fails only if it is up, or if we stopped it. Only on the host can we see its programs return. */
static bool may_fail(const struct runner *runner) {
    return runner->home->is_host &&
           (runner->listener.pid > 0 ||
            (!runner->ephemeral && (runner->stopped_by_us || runner->is_withdrawn)));
}

bool report_lost_programs(const struct subject *subject, struct findings *findings) {
    const struct program_facts *programs = facts_programs(subject);
    const struct runner *runner = subject->runner;

    if (!programs || !programs->is_seen || programs->is_updating ||
        (runner->ephemeral && runner->listener.pid == 0))
        return false;

    uint64_t lost = remember(subject, programs) & ~programs->runnable,
             bad = lost ?: list_broken(programs);
    if (!bad)
        return false;

    unsigned program = (unsigned)__builtin_ctzll(bad);
    struct finding *finding =
        REPORT(findings, subject, lost && may_fail(runner) ? STATUS_FAIL : STATUS_WARN,
               "its program %s cannot be run%s: %s", program_path(program).string,
               lost ? " any more" : "", strerror(-(programs->errors[program] ?: -ENOENT)));

    finding_advise(finding, "Unpack the runner's archive over %s again, as the runner's user.%s",
                   runner->directory,
                   lost ? " If it was removed on purpose, run `runner-health clear runner.service`."
                        : "");
    return true;
}
