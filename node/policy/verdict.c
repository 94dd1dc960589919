#include "node/policy/verdict.h"

bool finding_blocks(const struct finding *finding, const struct runner *runner) {
    /* A job is not kept waiting for the second run of a site command. */
    if (finding->costly && finding_is_suspect(finding))
        return false;
    return finding_counts_against(finding, runner) &&
           (finding->measured == STATUS_FAIL ||
            (finding->latched && finding->status == STATUS_FAIL));
}

static enum verdict verdict_of(const struct finding *finding, const struct runner *runner,
                               enum view view) {
    bool is_latest = view == VIEW_LATEST;

    if (view == VIEW_NODE_ONLY && finding->pending && finding->status != STATUS_FAIL)
        return VERDICT_HEALTHY;
    if (finding->status == STATUS_FAIL && (!is_latest || finding_blocks(finding, runner)))
        return VERDICT_UNHEALTHY;
    return finding->required && (is_latest ? finding->measured : finding->status) == STATUS_UNKNOWN
               ? VERDICT_UNKNOWN
               : VERDICT_HEALTHY;
}

static void note_blocker(struct standing *standing, const struct finding *finding) {
    if (!standing->confirmed_blocker && finding->status == STATUS_FAIL)
        standing->confirmed_blocker = finding;
    if (!standing->lasting_blocker && !finding->provisional)
        standing->lasting_blocker = finding;
    if (finding->may_pass && !finding->latched) {
        standing->blocker_may_pass = true;
        standing->disk_blocker_may_pass |= (finding->traits & TRAIT_OF_DISKS) != 0;
    }
}

static void note_for_runner(struct standing *standing, const struct finding *finding,
                            const struct runner *runner) {
    if (finding_blocks(finding, runner))
        note_blocker(standing, finding);
    standing->is_confirming |= finding_is_suspect(finding) && !finding->provisional;
    standing->has_gpu_fault |= finding->status == STATUS_FAIL &&
                               (finding->traits & TRAIT_OF_GPUS) &&
                               (!finding->runner || finding->tested_usec);
}

struct standing verdict_decide(const struct findings *findings, const struct runner *runner,
                               enum view view) {
    struct standing standing = {.verdict = VERDICT_HEALTHY, .blind = true};

    FOR_EACH(finding, findings->items, findings->count) {
        bool awaits_second_sample = finding_is_suspect(finding) && !finding->costly;

        standing.awaits_samples |= finding->is_of_held_gpu && awaits_second_sample;
        if (runner && !finding_counts_against(finding, runner))
            continue;
        standing.awaits_samples |= finding->is_mending;
        standing.is_pending |= finding->pending;
        if (runner)
            note_for_runner(&standing, finding, runner);
        else if (finding->is_of_held_gpu || (view == VIEW_NODE_ONLY && finding->runner))
            continue;

        enum verdict verdict = verdict_of(finding, runner, view);
        if (verdict > standing.verdict) {
            standing.verdict = verdict;
            standing.cause = finding;
        }
        if (!standing.latch && finding->latched && verdict == VERDICT_UNHEALTHY)
            standing.latch = finding;
        standing.blind &= verdict == VERDICT_HEALTHY || finding->our_trouble;
        standing.in_doubt |= finding->pending || awaits_second_sample;
        standing.awaits_test |= (finding->delays_return && !finding->overruled) ||
                                (finding_is_suspect(finding) && finding->costly);
    }
    return standing;
}

void standing_update(struct standing *standing, const struct findings *findings,
                     const struct runner *runner, struct moment now) {
    struct standing before = *standing;

    *standing = verdict_decide(findings, runner, VIEW_SETTLED);
    bool is_same =
        before.since_usec && standing->verdict == before.verdict && standing->blind == before.blind;

    standing->since_usec = is_same ? before.since_usec : now.usec;
    standing->since_wall_usec = is_same ? before.since_wall_usec : now.wall_usec;
}
