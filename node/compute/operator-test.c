#include "node/compute/operator-test.h"

#include "checks/gpu/compute.h"
#include "common/alloc.h"
#include "config/gpu-list.h"
#include "node/compute/container-tests.h"
#include "node/compute/results.h"
#include "node/private.h"
#include "node/world/samples.h"

#define LAPSE_USEC (5 * USEC_PER_SEC)

char *operator_test_begin(struct node *node, const char *address, bool is_deep) {
    _cleanup_free_ struct operator_test *test = xcalloc(1, sizeof(*test));
    char wanted[PCI_ADDRESS_SIZE] = "";

    if (*address && node->world.n_gpus > 0 &&
        (pci_address_parse(address, wanted) < 0 || world_find_gpu(&node->world, wanted) < 0))
        return world_explain_unknown_gpu(&node->world, address);
    FOR_EACH(gpu, node->world.gpus, node->world.n_gpus)
        if ((gpu->node || gpu->remembered) &&
            (*wanted ? streq(gpu->address, wanted) : !gpu->excused))
            copy_string(test->rows[test->n_rows++].address, PCI_ADDRESS_SIZE, gpu->address);

    test->id = ++node->tester.n_operator_tests;
    test->asked_usec = now_usec();
    test->is_deep = is_deep;
    container_tests_ask(node, test->id, *wanted ? world_find_gpu(&node->world, wanted) : -1);
    node->tester.operator_test = TAKE_PTR(test);
    node_reshape(node);
    return NULL;
}

uint64_t operator_test_id(const struct node *node) {
    return node->tester.operator_test ? node->tester.operator_test->id : 0;
}

static void end_test(struct node *node) {
    free(TAKE_PTR(node->tester.operator_test));
    node_reshape(node);
}

struct operator_test_row *operator_test_find_row(const struct tester *tester, const char *address) {
    for (size_t i = 0; tester->operator_test && i < tester->operator_test->n_rows; i++)
        if (streq(tester->operator_test->rows[i].address, address) &&
            tester->operator_test->rows[i].step != ROW_DONE)
            return &tester->operator_test->rows[i];
    return NULL;
}

static bool has_link_to_repeat(const struct compute *compute, const char *reader) {
    FOR_EACH(link, compute->links, compute->n_links)
        if (streq(link->reader, reader) && result_needs_repeat(&link->last, link->n_failures))
            return true;
    return false;
}

void operator_test_take_result(struct node *node, const struct test_run *run) {
    struct operator_test_row *row = operator_test_find_row(&node->tester, run->gpus[0].address);
    struct compute *compute = &node->world.compute;
    const struct test_result *result = &run->result;

    if (!row || run->plan.operator_test != node->tester.operator_test->id ||
        result->outcome == TEST_PENDING)
        return;
    if (result_is_of_gpu_alone(result))
        row->result = *result;
    else
        row->has_missed_peers = !run->plan.is_void && result->stage < STAGE_PEERS;
    compute->is_armed |= result->outcome == TEST_PASSED;
    compute->serial++;

    const struct gpu_record *record = results_record(compute, row->address);
    row->is_repeat = !row->is_repeat && !compute->is_halted &&
                     (row->step == ROW_PEERS ? has_link_to_repeat(compute, row->address)
                                             : test_has_failed(result->outcome) &&
                                                   result_needs_repeat(result, record->n_failures));
    if (!row->is_repeat)
        row->step =
            result->kind == TEST_DEEP && result->outcome == TEST_PASSED ? ROW_PEERS : ROW_DONE;
}

static const char *find_dead_end(const struct node *node, const struct operator_test_row *row) {
    int index = world_find_gpu(&node->world, row->address);

    if (index < 0 || !node->world.gpus[index].node)
        return "KFD does not list it";
    if (node->world.compute.is_halted && node->tester.operator_test->has_begun)
        return "a reset interrupted the first run; --gpu tries another GPU";
    FOR_EACH(run, node->tester.runs, node->tester.n_runs)
        if ((*run)->state == RUN_STUCK)
            return "an earlier test is stuck in the driver";
    return NULL;
}

void operator_test_follow(struct node *node) {
    struct operator_test *test = node->tester.operator_test;

    if (!test)
        return;
    /* A held node reads no GPU until an operator test begins, so the samples may not be there yet.
     */
    bool is_measured = node_measure(node, NULL, DEPTH_QUICK, 0);
    FOR_EACH(row, test->rows, test->n_rows) {
        const char *dead_end =
            row->step == ROW_DONE || !is_measured ? NULL : find_dead_end(node, row);

        if (dead_end && row->result.outcome == TEST_PENDING) {
            row->result.outcome = TEST_NOT_TESTED;
            COPY_STRING(row->result.detail, dead_end);
        }
        if (dead_end)
            row->step = ROW_DONE;
    }
    if (node_has_reached(node, test->asked_usec + LAPSE_USEC))
        end_test(node);
}

/* Returns what is wrong with the GPU's links, or NULL. */
static char *describe_links(const struct world *world, const char *address) {
    _cleanup_text_ struct text partners = {0}, others = {0};

    if (links_blame_gpu(world, address, &partners))
        return xasprintf(SEVERAL_PEERS_FORMAT, partners.data);
    FOR_EACH(link, world->compute.links, world->compute.n_links)
        if (link_has_end(link, address) && link_is_to_blame(world, link))
            text_join(&others, ", ", "%s",
                      streq(link->reader, address) ? link->peer : link->reader);
    return others.length > 0 ? xasprintf("its link to %s is bad", others.data) : NULL;
}

static char *find_warning(const struct compute *compute, const struct operator_test_row *row,
                          const struct gpu_record *record) {
    if (test_has_failed(row->result.outcome) && !record->is_sick &&
        !result_is_proven(compute, &row->result))
        return xstrdup("the test itself is in doubt, since no GPU here has passed it");
    if (row->result.outcome != TEST_PASSED)
        return xstrdup("");
    if (record->n_failures > 0)
        return xstrdup("it still has a failure that only --deep can end");
    return row->has_missed_peers
               ? xstrdup("its links were not tested, since ROCr did not start with its peers")
               : compute_remarks(compute, record);
}

static json_t *report_speeds(const struct operator_test_row *row, const struct gpu_record *record) {
    json_t *speeds = json_object();

    for (enum test_speed speed = 0; speed < SPEED_COUNT; speed++)
        if (row->result.kind == TEST_DEEP && row->result.outcome == TEST_PASSED &&
            record->speeds[speed])
            json_object_set_new(speeds, test_speed_name(speed),
                                json_u64(record->speeds[speed] * 1000000));
    return speeds;
}

static json_t *report_row(struct node *node, const struct operator_test_row *row,
                          bool *ret_failed) {
    struct world *world = &node->world;
    const struct gpu_record *record = results_record(&world->compute, row->address);
    const struct test_run *run = run_find(&node->tester, row->address);
    int index = world_find_gpu(world, row->address);
    bool has_passed = row->result.outcome == TEST_PASSED,
         is_running = run && run->state == RUN_WORKING;
    _cleanup_free_ char *links = has_passed && node->tester.operator_test->is_deep
                                     ? describe_links(world, row->address)
                                     : NULL;
    _cleanup_free_ char *own =
        result_describe(&row->result, index < 0 ? 1 : world->gpus[index].n_partitions);
    _cleanup_free_ char *warning = find_warning(&world->compute, row, record);
    const char *state = "waiting", *waiting = NULL, *stage = NULL;

    if (row->step == ROW_DONE)
        state = "done";
    else if (is_running)
        state = "running";
    else
        waiting = record->waiting;

    if (is_running)
        stage = test_stage_name(helper_read(&run->helper).stage);
    else if (links)
        stage = test_stage_name(STAGE_PEERS);
    else if (test_has_failed(row->result.outcome))
        stage = test_stage_name(row->result.stage);

    *ret_failed = links || test_has_failed(row->result.outcome);
    return must(json_pack("{ss ss so so so so so so sf sb}", "address", row->address, "state",
                          state, "waiting", json_text(waiting), "stage", json_text(stage), "result",
                          json_text(links ? "peers" : test_outcome_name(row->result.outcome)),
                          "message", json_text(links ?: own), "warning", json_text_or_null(warning),
                          "bytes_per_second", report_speeds(row, record), "seconds",
                          (double)row->result.took_usec / USEC_PER_SEC, "failed", *ret_failed));
}

static const char *name_result(bool is_done, bool has_failed, bool has_passed) {
    if (!is_done)
        return "pending";
    if (has_failed)
        return "failed";
    return has_passed ? "passed" : "not tested";
}

json_t *operator_test_take_progress(struct node *node) {
    struct operator_test *test = node->tester.operator_test;
    json_t *gpus = json_array();
    struct container_progress containers = container_tests_report(node, test->id);
    bool is_done = containers.is_done, has_failed = containers.has_failed;
    bool has_passed = test->n_rows > 0;

    test->asked_usec = node->now.usec;
    FOR_EACH(row, test->rows, test->n_rows) {
        const struct test_run *run = run_find(&node->tester, row->address);
        bool row_has_failed;

        json_array_append_new(gpus, report_row(node, row, &row_has_failed));
        is_done &= row->step == ROW_DONE && !(run && run->state < RUN_STUCK);
        has_failed |= row_has_failed;
        has_passed &= row->result.outcome == TEST_PASSED;
    }

    /* Without a daemon, the caller exits as soon as it is done. A first run's note that was left
     * behind would halt testing after the next reboot. */
    is_done &= !node->world.compute.first_run.is_set;

    json_t *progress =
        must(json_pack("{so sb sb ss so so}", "id", json_u64(test->id), "deep", test->is_deep,
                       "done", is_done, "result", name_result(is_done, has_failed, has_passed),
                       "gpus", gpus, "containers", containers.rows));
    if (is_done)
        end_test(node);
    return progress;
}
