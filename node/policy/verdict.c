/* What the findings add up to, and where that puts a runner. */
#include "node/policy/policy.h"

void standing_update(struct standing *standing, const struct findings *findings, int runner,
                     bool held, struct moment now) {
    enum verdict verdict = VERDICT_HEALTHY;
    bool was_blind = standing->blind;

    standing->blind = true;
    standing->held = held;
    standing->in_doubt = standing->held_back = false;
    FOR_EACH(finding, findings->items, findings->count) {
        if (runner >= 0 && !bitset_has(&finding->runners, (size_t)runner))
            continue;
        verdict = MAX(verdict, finding_verdict(finding));
        standing->blind &= finding_verdict(finding) == VERDICT_HEALTHY || finding->our_trouble;
        standing->in_doubt |= finding->pending || (finding_is_suspect(finding) && !finding->costly);
        standing->held_back |= (finding->holds_back && !finding->overruled) ||
                               (finding_is_suspect(finding) && finding->costly);
    }
    if (verdict == standing->verdict && standing->since_usec && was_blind == standing->blind)
        return;
    standing->verdict = verdict;
    standing->since_usec = now.usec;
    standing->since_wall_usec = now.wall_usec;
}

enum placement standing_placement(const struct standing *standing, const struct settings *settings,
                                  uint64_t now_usec) {
    if (settings->daemon.mode == MODE_OBSERVE || !settings->runner.enrolled)
        return PLACE_IN;
    return standing_deserves(standing, settings, now_usec);
}

enum placement standing_deserves(const struct standing *standing, const struct settings *settings,
                                 uint64_t now_usec) {
    if (standing->held || standing->verdict == VERDICT_UNHEALTHY)
        return PLACE_OUT;
    if (standing->in_doubt)
        return PLACE_AS_IS;
    if (standing->verdict == VERDICT_UNKNOWN && settings->daemon.on_unknown == ON_UNKNOWN_WITHDRAW)
        return !standing->blind &&
                       now_usec - standing->since_usec >= settings->daemon.unknown_limit_usec
                   ? PLACE_OUT
                   : PLACE_AS_IS;
    return standing->held_back ? PLACE_AS_IS : PLACE_IN;
}
