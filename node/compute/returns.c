#include "node/compute/returns.h"

#include "common/log.h"
#include "common/quantity.h"
#include "node/compute/obstacles.h"
#include "node/compute/results.h"

bool returns_need_test(const struct gpu_record *record, enum test_kind *ret) {
    *ret = record->began_usec[TEST_DEEP] < record->owed_usec ? TEST_DEEP : TEST_PEERS;
    return record->began_usec[*ret] < record->owed_usec &&
           (*ret == TEST_DEEP || (record->n_failures == 0 && !*record->not_tested));
}

static bool is_out_for_gpu(const struct node *node, const struct runner *runner) {
    if (runner->placement.side != SIDE_OUT)
        return false;
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding->status == STATUS_FAIL && (finding->traits & TRAIT_OF_GPUS) &&
            (!finding->runner || finding->tested_usec) && finding_counts_against(finding, runner))
            return true;
    return runner->placement.reason == REASON_RECOVERY;
}

static bool is_settled(const struct compute *compute, const struct gpu_record *record) {
    enum test_kind kind;

    FOR_EACH(link, compute->links, compute->n_links)
        if (link_has_end(link, record->address) &&
            result_needs_repeat(&link->last, link->n_failures))
            return false;
    return !returns_need_test(record, &kind) && record->lease == LEASE_FREE &&
           !result_needs_repeat(&record->last, record->n_failures);
}

/* It is well by every other sign. */
static bool must_wait(struct node *node, const struct runner *runner) {
    struct world *world = &node->world;
    bool is_open = false,
         is_late = node->tester.n_runs == 0 && !node->tester.look_usec &&
                   node_has_reached(
                       node, runner->fit_since_usec +
                                 MAX(world->settings->daemon.latch_after_usec, USEC_PER_SEC));

    for (size_t i = 0; i < world->n_gpus; i++) {
        if (!world->gpus[i].node || !runner_uses_gpu(runner, i, 0))
            continue;

        struct gpu_record *record = results_record(&world->compute, world->gpus[i].address);
        record->owed_usec = MAX(record->owed_usec, runner->fit_since_usec);
        is_open |= !is_settled(&world->compute, record);
        record->is_overdue = is_late && record->began_usec[TEST_DEEP] < record->owed_usec;
    }
    if (is_open && is_late)
        log_warning("runner %s returns without the deep test, which could not begin within %s",
                    runner->name, DURATION(world->settings->daemon.latch_after_usec));
    return is_open && !is_late;
}

void returns_update(struct node *node) {
    struct world *world = &node->world;
    bool is_in_use = testing_is_in_use(node);

    FOR_EACH(record, world->compute.gpus, world->compute.n_gpus)
        record->is_overdue &= is_in_use && record->began_usec[TEST_DEEP] < record->owed_usec;
    FOR_EACH(each, world->runners, world->n_runners) {
        struct runner *runner = *each;
        bool awaited = runner->awaits_test;

        if (!is_in_use || is_out_for_gpu(node, runner))
            runner->awaits_test = is_in_use;
        else if (awaited && runner->is_known && runner->fit_since_usec)
            runner->awaits_test = must_wait(node, runner);
        else if (runner->placement.side == SIDE_IN)
            runner->awaits_test = false;
        if (runner->awaits_test != awaited)
            node_wake(node);
    }
}
