#include "node/compute/returns.h"

#include "common/log.h"
#include "common/quantity.h"
#include "node/compute/obstacles.h"
#include "node/compute/results.h"
#include "node/compute/run.h"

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

static bool is_settled(const struct world *world, const struct gpu_record *record) {
    const struct compute *compute = &world->compute;
    enum test_kind kind;

    FOR_EACH(link, compute->links, compute->n_links)
        if (link_has_end(link, record->address) &&
            result_needs_repeat(&link->last, link->n_failures))
            return false;
    return !returns_need_test(record, &kind) &&
           occupants_find(&world->occupants, record->address) != OCCUPANT_TEST &&
           !result_needs_repeat(&record->last, record->n_failures);
}

/* A deep test that has failed, and that no GPU has passed, is settled by one that does. */
static bool asks_sibling(struct world *world, const struct gpu_record *record) {
    if (record->n_failures == 0 || record->is_sick ||
        result_is_proven(&world->compute, &record->last))
        return false;
    FOR_EACH(sibling, world->compute.gpus, world->compute.n_gpus)
        if (sibling->n_failures == 0 && sibling->tried_setup == record->last.setup &&
            sibling->began_usec[TEST_DEEP] < record->last.began.usec) {
            sibling->owed_usec = MAX(sibling->owed_usec, record->last.began.usec);
            return true;
        }
    return false;
}

static bool is_late(struct node *node, uint64_t fit_since_usec) {
    FOR_EACH(run, node->tester.runs, node->tester.n_runs)
        if ((*run)->state != RUN_STUCK)
            return false;
    return !node->tester.look_usec &&
           node_has_reached(node,
                            fit_since_usec +
                                MAX(node->world.settings->daemon.latch_after_usec, USEC_PER_SEC));
}

/* For what has been well by every other sign since then. */
static bool must_wait_for(struct node *node, struct gpu_record *record, uint64_t fit_since_usec) {
    record->owed_usec = MAX(record->owed_usec, fit_since_usec);
    if (is_settled(&node->world, record) && !asks_sibling(&node->world, record))
        return false;
    if (!is_late(node, fit_since_usec))
        return true;
    if (!record->is_overdue)
        log_warning("%s returns to service without the deep test, which could not begin within %s",
                    record->address, DURATION(node->world.settings->daemon.latch_after_usec));
    record->is_overdue = true;
    return false;
}

static bool must_wait(struct node *node, const struct runner *runner) {
    struct world *world = &node->world;
    bool waits = false;

    for (size_t i = 0; i < world->n_gpus; i++)
        if (world->gpus[i].node && runner_uses_gpu(runner, i, 0))
            waits |= must_wait_for(node, results_record(&world->compute, world->gpus[i].address),
                                   runner->fit_since_usec);
    return waits;
}

static void update_gpu(struct node *node, struct gpu_record *record, bool may_wait) {
    bool awaited = record->awaits_test, is_faulty = node_is_recovering(node);

    FOR_EACH(finding, node->findings.items, node->findings.count)
        is_faulty |= finding->status == STATUS_FAIL && finding_is_of_gpu(finding, record->address);
    if (is_faulty || node->paused || !awaited)
        record->fit_since_usec = 0;
    else if (!record->fit_since_usec)
        record->fit_since_usec = node->now.usec;
    if (!may_wait || is_faulty)
        record->awaits_test = may_wait;
    else if (record->fit_since_usec)
        record->awaits_test = must_wait_for(node, record, record->fit_since_usec);
    if (record->awaits_test != awaited) {
        node->world.compute.serial++;
        node_wake(node);
    }
}

void returns_update(struct node *node) {
    struct world *world = &node->world;
    bool is_in_use = testing_is_in_use(node);

    FOR_EACH(record, world->compute.gpus, world->compute.n_gpus) {
        int index = world_find_gpu(world, record->address);

        record->is_overdue &= is_in_use && record->began_usec[TEST_DEEP] < record->owed_usec;
        update_gpu(node, record,
                   is_in_use && world_has_pods(world) && index >= 0 && world->gpus[index].node);
    }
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
