#include "node/compute/wants.h"

#include "common/backoff.h"
#include "node/compute/obstacles.h"
#include "node/compute/order.h"
#include "node/compute/returns.h"

/* The first pause before a failing GPU is tried again. */
#define RETRY_ROUNDS 6

static const struct want nothing = {USEC_NEVER};

static struct want want_of_order(const struct order *order, const struct order_row *row,
                                 const struct gpu_record *record) {
    if (row->step == ROW_ITSELF)
        return (struct want){0, order->is_deep ? TEST_DEEP : TEST_QUICK, record->n_failures > 0,
                             true};
    FOR_EACH(other, order->rows, order->n_rows)
        if (other->step == ROW_ITSELF)
            return nothing;
    return (struct want){0, TEST_PEERS, true, true};
}

static uint64_t rested_usec(const struct settings *settings, const struct gpu_record *record) {
    return record->ended_usec + RETRY_ROUNDS * settings->daemon.interval_usec;
}

static uint64_t retry_usec(const struct settings *settings, const struct gpu_record *record,
                           const struct test_result *last, unsigned n_failures) {
    bool has_been_tried_since = record->ended_usec > last->began.usec + last->took_usec;

    if (record->ended_usec == 0 || (result_needs_repeat(last, n_failures) && !has_been_tried_since))
        return 0;
    return record->ended_usec +
           backoff_pause_usec(n_failures - MIN(n_failures, last->outcome == TEST_HUNG ? 1 : 2),
                              RETRY_ROUNDS * settings->daemon.interval_usec,
                              settings->compute.interval_usec);
}

/* A hang that may be the test's own fault is not risked again with the same setup. */
static bool may_retry(const struct subject *subject, const struct test_result *last) {
    return last->outcome != TEST_HUNG || last->setup != helper_setup(subject) ||
           result_is_proven(&subject->world->compute, last);
}

static void take_sooner(struct want *want, struct want other) {
    if (other.due_usec < want->due_usec)
        *want = other;
}

static void add_links(const struct node *node, const struct subject *subject,
                      const struct gpu_record *record, struct want *want) {
    FOR_EACH(link, node->world.compute.links, node->world.compute.n_links)
        if (streq(link->reader, record->address) && !gpu_is_latched(node, link->peer) &&
            may_retry(subject, &link->last))
            take_sooner(want, (struct want){retry_usec(subject->settings, record, &link->last,
                                                       link->n_failures),
                                            TEST_PEERS, true});
}

/* Policy wants further passes before it ends a fault, and one pass ends a hang of the past. */
static void add_findings(const struct node *node, const struct gpu_record *record,
                         struct want *want) {
    uint64_t later_usec = rested_usec(node->world.settings, record);

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->status != STATUS_FAIL || !streq(finding->gpu, record->address))
            continue;
        if (finding->invites_test && !finding->latched)
            take_sooner(want, (struct want){later_usec, TEST_QUICK, true});
        else if (finding->tested_usec && finding->measured != STATUS_FAIL)
            take_sooner(want,
                        (struct want){*record->not_tested ? later_usec
                                                          : MIN(finding->recheck_usec, later_usec),
                                      record->failed_kind, true});
    }
}

struct want want_find(struct node *node, const struct subject *subject,
                      const struct gpu_record *record) {
    const struct order_row *row = order_find_row(&node->tester, record->address);
    const struct settings *settings = subject->settings;
    struct want want = nothing;
    enum test_kind kind;

    if (row)
        return want_of_order(node->tester.order, row, record);
    if (node->tester.order || !testing_is_in_use(node) || gpu_is_latched(node, record->address))
        return nothing;
    if (record->n_failures > 0 && !may_retry(subject, &record->last)) {
        if (record->failed_kind == TEST_QUICK)
            return nothing;
    } else if (returns_need_test(record, &kind)) {
        return (struct want){*record->not_tested ? rested_usec(settings, record) : 0, kind,
                             kind == TEST_PEERS || record->n_failures > 0};
    } else if (record->n_failures > 0) {
        want = (struct want){retry_usec(settings, record, &record->last, record->n_failures),
                             record->failed_kind, true};
        /* What has failed only in the deep test, and is in doubt, must not stop the quick one. */
        if (record->is_sick || record->failed_kind == TEST_QUICK)
            return want;
    }

    add_links(node, subject, record, &want);
    add_findings(node, record, &want);
    bool is_stale = record->ended_usec == 0 || record->tried_setup != helper_setup(subject) ||
                    (record->had_job && settings->compute.after_job);
    take_sooner(&want,
                (struct want){is_stale ? 0 : record->ended_usec + settings->compute.interval_usec,
                              TEST_QUICK});
    return want;
}
