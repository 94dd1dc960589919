#include "node/policy/placement.h"

static struct placement find_deserved(const struct placement_query *query) {
    const struct standing *standing = query->standing;
    uint64_t limit_usec = standing->since_usec + query->settings->daemon.unknown_limit_usec;
    bool is_unknown = standing->verdict == VERDICT_UNKNOWN && !standing->in_doubt &&
                      query->settings->daemon.on_unknown == ON_UNKNOWN_WITHDRAW;

    if (query->own_hold->is_set || query->node_hold->is_set)
        return (struct placement){.deserved = SIDE_OUT,
                                  REASON_HOLD,
                                  query->own_hold->is_set ? query->own_hold : query->node_hold};
    if (standing->verdict == VERDICT_UNHEALTHY)
        return (struct placement){.deserved = SIDE_OUT, REASON_FAULT};
    /* Our own troubles take no runner out, however long they last. */
    if (is_unknown && !standing->blind && query->now_usec >= limit_usec)
        return (struct placement){.deserved = SIDE_OUT, REASON_UNKNOWN};
    if (query->is_recovering)
        return (struct placement){.deserved = SIDE_OUT, REASON_RECOVERY};
    if (standing->in_doubt)
        return (struct placement){.deserved = SIDE_AS_IS, REASON_DOUBT};
    if (is_unknown)
        return (struct placement){.deserved = SIDE_AS_IS,
                                  REASON_UNKNOWN,
                                  .review_usec = standing->blind ? 0 : limit_usec};
    if (!query->is_known)
        return (struct placement){.deserved = SIDE_AS_IS, REASON_UNSEEN};
    if (standing->awaits_test)
        return (struct placement){.deserved = SIDE_AS_IS, REASON_TEST};
    return (struct placement){.deserved = SIDE_IN, REASON_HEALTHY};
}

struct placement placement_decide(const struct placement_query *query) {
    struct placement placement = find_deserved(query);
    bool is_enforced =
        query->is_enrolled && (placement.hold || query->settings->daemon.mode == MODE_ENFORCE);

    placement.side = is_enforced ? placement.deserved : SIDE_IN;
    placement.review_usec = placement.review_usec ?: USEC_NEVER;
    return placement;
}

char *placement_explain(const struct placement *placement, const struct standing *standing) {
    const struct hold *hold = placement->hold;

    if (hold)
        return xasprintf("%s%s is held%s%s", *hold->gpu ? "its GPU " : "it", hold->gpu,
                         *hold->reason ? ": " : "", hold->reason);
    if (standing->cause)
        return finding_describe(standing->cause);
    return xstrdup(placement->reason == REASON_RECOVERY ? "the node is being recovered"
                   : placement->reason == REASON_TEST   ? "a test must pass first"
                                                        : "it is being measured");
}
