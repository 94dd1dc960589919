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
    standing->has_latch |= finding->latched;
    standing->has_failure |= MAX(finding->status, finding->measured) == STATUS_FAIL;
    standing->is_confirming |= finding_is_suspect(finding) && !finding->provisional;
    standing->has_gpu_fault |= finding->status == STATUS_FAIL &&
                               (finding->traits & TRAIT_OF_GPUS) &&
                               (!finding->runner || finding->tested_usec);
}

static bool awaits_second_sample(const struct finding *finding) {
    return finding_is_suspect(finding) && !finding->costly;
}

/* The standing before any finding is added. A held GPU's unconfirmed fault concerns everyone. */
static struct standing begin_standing(const struct findings *findings) {
    struct standing standing = {.verdict = VERDICT_HEALTHY, .blind = true};

    FOR_EACH(finding, findings->items, findings->count)
        standing.awaits_samples |= finding->is_of_held_gpu && awaits_second_sample(finding);
    return standing;
}

static void add_finding(struct standing *standing, const struct finding *finding,
                        const struct runner *runner, enum view view) {
    standing->awaits_samples |= finding->is_mending;
    standing->is_pending |= finding->pending;
    if (runner)
        note_for_runner(standing, finding, runner);
    else if (finding->is_of_held_gpu || (view == VIEW_NODE_ONLY && finding->runner))
        return;

    enum verdict verdict = verdict_of(finding, runner, view);
    if (verdict > standing->verdict) {
        standing->verdict = verdict;
        standing->cause = finding;
    }
    if (!standing->latch && finding->latched && verdict == VERDICT_UNHEALTHY)
        standing->latch = finding;
    standing->blind &= verdict == VERDICT_HEALTHY || finding->our_trouble;
    standing->in_doubt |= finding->pending || awaits_second_sample(finding);
    standing->awaits_test |= (finding->delays_return && !finding->overruled) ||
                             (finding_is_suspect(finding) && finding->costly);
}

struct standing verdict_decide(const struct findings *findings, const struct runner *runner,
                               enum view view) {
    struct standing standing = begin_standing(findings);

    FOR_EACH(finding, findings->items, findings->count)
        if (!runner || finding_counts_against(finding, runner))
            add_finding(&standing, finding, runner, view);
    return standing;
}

static void replace_standing(struct standing *standing, struct standing next, struct moment now) {
    bool is_same =
        standing->since_usec && next.verdict == standing->verdict && next.blind == standing->blind;

    next.since_usec = is_same ? standing->since_usec : now.usec;
    next.since_wall_usec = is_same ? standing->since_wall_usec : now.wall_usec;
    *standing = next;
}

void standing_update(struct standing *standing, const struct findings *findings,
                     struct moment now) {
    replace_standing(standing, verdict_decide(findings, NULL, VIEW_SETTLED), now);
}

/* The findings grow with the runners, so they are walked once for all of them. */
void standings_update(struct runner *const *runners, size_t count, const struct findings *findings,
                      struct moment now) {
    _cleanup_free_ struct standing *standings = xcalloc(count, sizeof(*standings));
    struct standing blank = begin_standing(findings);

    FOR_EACH(standing, standings, count)
        *standing = blank;
    FOR_EACH(finding, findings->items, findings->count)
        FOR_EACH_BIT(index, &finding->runners)
            add_finding(&standings[index], finding, runners[index], VIEW_SETTLED);
    for (size_t i = 0; i < count; i++)
        replace_standing(&runners[i]->standing, standings[i], now);
}
