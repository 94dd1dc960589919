#include "node/compute/due.h"

#include "common/backoff.h"
#include "common/log.h"
#include "common/quantity.h"
#include "node/compute/operator-test.h"
#include "node/compute/results.h"
#include "node/compute/run.h"
#include "node/private.h"

/* A failing GPU is first tried again after this many rounds. */
#define RETRY_ROUNDS 6

bool testing_is_in_use(const struct node *node) {
    const struct settings *settings = node->world.settings;
    const struct compute *compute = &node->world.compute;

    return node->options.periodic && settings->daemon.mode == MODE_ENFORCE &&
           check_is_selected(node, CHECK_gpu_compute, settings) && !compute->is_halted &&
           (settings->compute.enabled == COMPUTE_YES ||
            (settings->compute.enabled == COMPUTE_AUTO && compute->is_armed));
}

bool gpu_is_latched(const struct node *node, const char *address) {
    FOR_EACH(track, node->policy.tracks, node->policy.n_tracks)
        if (track_is_locked(track) && streq(track->check, check_name(CHECK_gpu_compute)) &&
            strstr(track->subject, address))
            return true;
    return false;
}

/* Returns whether a return to service still needs a test of this GPU, and sets *ret to its kind. */
static bool returns_need_test(const struct gpu_record *record, enum test_kind *ret) {
    *ret = record->began_usec[TEST_DEEP] < record->owed_usec ? TEST_DEEP : TEST_PEERS;
    return record->began_usec[*ret] < record->owed_usec &&
           (*ret == TEST_DEEP || (record->n_failures == 0 && !*record->not_tested));
}

static bool is_out_for_gpu(const struct runner *runner) {
    return runner->placement.side == SIDE_OUT &&
           (runner->standing.has_gpu_fault || runner->placement.reason == REASON_RECOVERY);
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

/* If a GPU fails a deep test that no GPU has passed, the test itself may be at fault. Makes a
 * sibling with the same setup run it too, and returns whether there is one. */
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

/* The wait for a deep test that cannot begin has an end. A test that has begun is waited for. */
static bool is_late(struct node *node, uint64_t fit_since_usec) {
    FOR_EACH(run, node->tester.runs, node->tester.n_runs)
        if ((*run)->state != RUN_STUCK)
            return false;
    return !node->tester.look_usec &&
           node_has_reached(node,
                            fit_since_usec +
                                MAX(node->world.settings->daemon.latch_after_usec, USEC_PER_SEC));
}

/* `fit_since_usec` is when every other sign became good. Only a deep test that began later counts.
 */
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

static void update_gpu(struct node *node, struct gpu_record *record, bool is_in_use) {
    int index = world_find_gpu(&node->world, record->address);
    const struct gpu *gpu = index >= 0 ? &node->world.gpus[index] : NULL;
    bool may_wait = is_in_use && world_has_pods(&node->world) && gpu && gpu->node;
    bool is_faulty = node_is_recovering(node) || (gpu && gpu->has_fault);
    bool awaited = record->awaits_test;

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
        record->is_overdue &= is_in_use && record->began_usec[TEST_DEEP] < record->owed_usec;
        update_gpu(node, record, is_in_use);
    }
    FOR_EACH(each, world->runners, world->n_runners) {
        struct runner *runner = *each;
        bool awaited = runner->awaits_test;

        if (!is_in_use || is_out_for_gpu(runner))
            runner->awaits_test = is_in_use;
        else if (awaited && runner->is_known && runner->fit_since_usec)
            runner->awaits_test = must_wait(node, runner);
        else if (runner->placement.side == SIDE_IN)
            runner->awaits_test = false;
        if (runner->awaits_test != awaited)
            node_wake(node);
    }
}

static const struct want nothing = {.due_usec = USEC_NEVER};

static struct want want_of_operator(const struct operator_test *test,
                                    const struct operator_test_row *row,
                                    const struct gpu_record *record) {
    if (row->step == ROW_ITSELF)
        return (struct want){.kind = test->is_deep ? TEST_DEEP : TEST_QUICK,
                             .is_risky = record->n_failures > 0,
                             .is_by_operator = true};
    FOR_EACH(other, test->rows, test->n_rows)
        if (other->step == ROW_ITSELF)
            return nothing;
    return (struct want){.kind = TEST_PEERS, .is_risky = true, .is_by_operator = true};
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
            take_sooner(want, (struct want){.due_usec = retry_usec(subject->settings, record,
                                                                   &link->last, link->n_failures),
                                            .kind = TEST_PEERS,
                                            .is_risky = true});
}

/* Asks for the tests that could end a finding. Policy needs further passes to end a failure of the
 * test, and a single pass ends a hang that the kernel has logged. */
static void add_findings(const struct node *node, const struct gpu_record *record,
                         struct want *want) {
    uint64_t later_usec = rested_usec(node->world.settings, record);

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->status != STATUS_FAIL || !streq(finding->gpu, record->address))
            continue;
        if (finding->invites_test && !finding->latched)
            take_sooner(
                want, (struct want){.due_usec = later_usec, .kind = TEST_QUICK, .is_risky = true});
        else if (finding->tested_usec && finding->measured != STATUS_FAIL)
            take_sooner(want,
                        (struct want){.due_usec = *record->not_tested
                                                      ? later_usec
                                                      : MIN(finding->recheck_usec, later_usec),
                                      .kind = record->failed_kind,
                                      .is_risky = true});
    }
}

static bool serves_suspect(const struct world *world, const struct gpu *gpu) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0) &&
            memory_suspect_since(&world->memory, (*runner)->id))
            return true;
    return false;
}

struct want want_find(struct node *node, const struct subject *subject,
                      const struct gpu_record *record) {
    const struct operator_test_row *row = operator_test_find_row(&node->tester, record->address);
    const struct settings *settings = subject->settings;
    struct want want = nothing;
    enum test_kind kind;

    if (row)
        return want_of_operator(node->tester.operator_test, row, record);
    if (node->tester.operator_test || !testing_is_in_use(node) ||
        gpu_is_latched(node, record->address))
        return nothing;
    if (record->n_failures > 0 && !may_retry(subject, &record->last)) {
        if (record->failed_kind == TEST_QUICK)
            return nothing;
    } else if (returns_need_test(record, &kind)) {
        return (struct want){.due_usec = *record->not_tested ? rested_usec(settings, record) : 0,
                             .kind = kind,
                             .is_risky = kind == TEST_PEERS || record->n_failures > 0};
    } else if (record->n_failures > 0) {
        want = (struct want){.due_usec =
                                 retry_usec(settings, record, &record->last, record->n_failures),
                             .kind = record->failed_kind,
                             .is_risky = true};
        /* A failure of the deep test that is still in doubt must not stop the quick tests. */
        if (record->is_sick || record->failed_kind == TEST_QUICK)
            return want;
    }

    add_links(node, subject, record, &want);
    add_findings(node, record, &want);
    bool is_stale = record->ended_usec == 0 || record->tried_setup != helper_setup(subject) ||
                    (record->had_job &&
                     (settings->compute.after_job || serves_suspect(&node->world, subject->gpu)));
    take_sooner(&want,
                (struct want){
                    .due_usec = is_stale ? 0 : record->ended_usec + settings->compute.interval_usec,
                    .kind = TEST_QUICK});
    return want;
}
