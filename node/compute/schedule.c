#include "node/compute/schedule.h"

#include "common/alloc.h"
#include "common/log.h"
#include "node/compute/due.h"
#include "node/compute/operator-test.h"
#include "node/compute/results.h"
#include "node/gpu-use/disturbance.h"
#include "node/private.h"
#include "node/sampling/sampler.h"
#include "node/world/samples.h"

#define SAVE_POLL_USEC (20 * USEC_PER_MSEC)
/* An operator's test does not wait for a disk that is stuck. */
#define SAVE_LIMIT_USEC (2 * USEC_PER_SEC)
/* The driver resets a GPU only 9 s after its queue has hung. After a first run that hung, we watch
 * for that reset for this many of the test's timeouts. */
#define QUIET_TIMEOUTS 2

#define FLUKE_SHOWN_USEC USEC_PER_DAY

static void set_first_run(struct node *node, bool is_set) {
    node->world.compute.first_run =
        (struct first_run){.is_set = is_set, .began_ticks = ticks_now()};
    node->world.compute.serial++;
    node->tester.noted_usec = is_set ? node->now.usec : 0;
    node->tester.note_mark = 0;
    node_wake(node);
}

/* Notes that a first run is about to begin. Returns true once the note is saved. */
static bool first_run_is_noted(struct node *node, bool is_by_operator) {
    if (!node->tester.noted_usec)
        set_first_run(node, true);
    if (node->options.is_saved(node->options.userdata, &node->tester.note_mark) ||
        (is_by_operator && node->now.usec >= node->tester.noted_usec + SAVE_LIMIT_USEC))
        return true;
    node_wake_at(node,
                 node->now.usec + MAX(SAVE_POLL_USEC, node->now.usec - node->tester.noted_usec));
    return false;
}

static void halt(struct node *node) {
    log_warning("a reset interrupted the first test of a GPU, so testing stops until "
                "`runner-health test` is run");
    node->world.compute.is_halted = true;
    node->tester.quiet_until_usec = 0;
    set_first_run(node, false);
}

static void first_run_take_result(struct node *node, const struct test_run *run) {
    if (!run->plan.is_first || !node->world.compute.first_run.is_set)
        return;
    if (run->result.outcome == TEST_RESET)
        halt(node);
    else if (run->result.outcome == TEST_HUNG || run->result.outcome == TEST_FAULTED)
        node->tester.quiet_until_usec =
            now_usec() + QUIET_TIMEOUTS * node->world.settings->compute.timeout_usec;
}

/* Halts testing if the kernel logs a reset while the note stands. Drops the note once no reset can
 * follow any more. */
static void first_run_follow(struct node *node) {
    const struct kernel_history *history = &node->world.kernel;
    const struct first_run *note = &node->world.compute.first_run;

    if (!note->is_set || history->reading)
        return;
    FOR_EACH(event, history->events, history->count)
        if (event->kind >= KERNEL_RESET_BEGUN && event->kind <= KERNEL_RESET_DONE &&
            kernel_ticks_at(history, event->last_usec) >= note->began_ticks) {
            halt(node);
            return;
        }
    if (node->tester.n_runs == 0 && !node->tester.look_usec &&
        node_has_reached(node, node->tester.quiet_until_usec))
        set_first_run(node, false);
}

static uint64_t find_probes(const struct node *node) {
    return testing_is_in_use(node) || node->tester.operator_test || node->tester.n_runs > 0
               ? PROBE_BIT(rocr) | PROBE_BIT(holders) | PROBE_BIT(gpu_vram)
               : 0;
}

static const char *find_test_obstacle(struct node *node, struct gpu *gpu, struct disturbance test) {
    struct subject subject = subject_of_gpu(&node->world, gpu);

    test.kind = DISTURBANCE_TEST;
    test.needs_hooks = node->world.settings->compute.needs_hooks;
    return gpu_find_obstacle(node, &subject, test);
}

static bool is_wanted_still(struct node *node, const struct test_run *run) {
    int index = world_find_gpu(&node->world, run->gpus[0].address);
    struct disturbance test = {
        .extent = run->plan.extent, .is_by_operator = run->plan.operator_test, .has_begun = true};

    if (index < 0 || find_test_obstacle(node, &node->world.gpus[index], test))
        return false;
    if (run->plan.operator_test)
        return operator_test_id(node) == run->plan.operator_test;
    return testing_is_in_use(node);
}

static void follow_runs(struct node *node) {
    struct tester *tester = &node->tester;

    for (size_t i = tester->n_runs; i-- > 0;) {
        struct test_run *run = tester->runs[i];

        if (run->state == RUN_WORKING && !is_wanted_still(node, run))
            run_cancel(run);
        run_follow(run);
        if (run->has_news) {
            first_run_take_result(node, run);
            operator_test_take_result(node, run);
            run->has_news = false;
        }
        if (run->state == RUN_OVER) {
            ARRAY_REMOVE(tester->runs, tester->n_runs, i);
            run_free(run);
        }
    }
}

static void update_record(struct node *node, const struct gpu *gpu, struct gpu_record *record) {
    bool has_fluke_aged =
        record->fluke_wall_usec && node->now.wall_usec > record->fluke_wall_usec + FLUKE_SHOWN_USEC;

    node->world.compute.serial += gpu->has_failed_test != record->is_sick || has_fluke_aged;
    record->is_sick = gpu->has_failed_test;
    record->fluke_wall_usec = has_fluke_aged ? 0 : record->fluke_wall_usec;
    record->had_job |= !gpu_is_idle(&node->world, gpu);
}

static uint64_t choose_peers(struct node *node, const struct gpu *gpu, bool is_by_operator) {
    struct world *world = &node->world;
    struct disturbance test = {.extent = IDLE_GPU, .is_by_operator = is_by_operator};
    uint64_t peers = 0;

    FOR_EACH(peer, world->gpus, world->n_gpus)
        if (peer != gpu && gpus_share_hive(gpu, peer) &&
            compute_find(&world->compute, peer->address)->n_failures == 0 &&
            !find_test_obstacle(node, peer, test) &&
            (is_by_operator || !gpu_is_latched(node, peer->address)))
            peers |= BIT(peer - world->gpus);
    return peers;
}

static struct run_plan make_plan(struct node *node, const struct subject *subject,
                                 struct want want) {
    _cleanup_free_ char *lack = helper_find_lack(subject);
    struct run_plan plan = {.kind = want.kind,
                            .extent = (enum idle_extent)subject->settings->compute.needs_idle,
                            .operator_test =
                                want.is_by_operator ? node->tester.operator_test->id : 0};

    plan.peers =
        want.kind == TEST_PEERS ? choose_peers(node, subject->gpu, want.is_by_operator) : 0;
    plan.is_void = lack || (want.kind == TEST_PEERS && !plan.peers && node->tester.n_runs == 0);
    plan.is_first =
        !plan.is_void && !compute_is_proven(&node->world.compute, helper_setup(subject), want.kind);
    plan.is_alone = plan.is_first || want.is_risky;
    if (plan.is_first)
        plan.extent = IDLE_NODE;
    else if (plan.is_alone)
        plan.extent = MIN(plan.extent, IDLE_HIVE);
    return plan;
}

/* A hang on one GPU may be that GPU's fault. Hangs on two, with an unproven setup, are most likely
 * the test's. */
static bool has_hung_twice(const struct compute *compute, uint64_t setup) {
    size_t count = 0;

    FOR_EACH(record, compute->gpus, compute->n_gpus)
        count += record->last.outcome == TEST_HUNG && record->last.setup == setup &&
                 !result_is_proven(compute, &record->last);
    return count >= 2;
}

static const char *find_obstacle(struct node *node, struct gpu *gpu, struct run_plan plan) {
    const struct tester *tester = &node->tester;
    const char *obstacle = find_test_obstacle(
        node, gpu,
        (struct disturbance){.extent = plan.extent, .is_by_operator = plan.operator_test});

    if (obstacle)
        return obstacle;
    if (!node_has_reached(node, tester->quiet_until_usec))
        return "a first run has hung, and a reset may follow";
    FOR_EACH(run, tester->runs, tester->n_runs)
        if ((*run)->state == RUN_STUCK)
            return "an earlier test is stuck in the driver";
        else if ((*run)->plan.is_alone || plan.is_alone)
            return obstacle_other_test;
    return tester->n_runs >= node->world.settings->compute.parallel ? obstacle_other_test : NULL;
}

/* A job may have begun, or ROCr been replaced, since the last round. */
static bool has_looked_afresh(struct node *node) {
    struct tester *tester = &node->tester;

    tester->look_usec = tester->look_usec ?: node->now.usec;
    bool has_rocr = sample_refresh(node->world.samples[PROBE_rocr], tester->look_usec);
    return node_measure(node, NULL, DEPTH_QUICK, tester->look_usec) && has_rocr;
}

/* Returns true if the run waits only for fresh samples or for its note to be saved. No other run
 * may start before it then. */
static bool try_to_start(struct node *node, const struct subject *subject,
                         struct gpu_record *record, struct want want) {
    struct run_plan plan = make_plan(node, subject, want);

    record->waiting = plan.is_void ? NULL : find_obstacle(node, subject->gpu, plan);
    if (plan.is_first && !want.is_by_operator &&
        has_hung_twice(&node->world.compute, helper_setup(subject)))
        record->waiting =
            "the test has hung on two GPUs, and passed on none; run `runner-health test`";
    if (record->waiting)
        return false;
    if (!has_looked_afresh(node))
        return true;
    if (plan.is_first && !first_run_is_noted(node, want.is_by_operator)) {
        record->waiting = "the state is being saved";
        return true;
    }
    if (want.is_by_operator && !node->tester.operator_test->has_begun) {
        node->tester.operator_test->has_begun = true;
        node->world.compute.is_halted = false;
    }
    run_start(subject, node, plan);
    return false;
}

/* A test that must run alone goes first, since the others would keep it waiting. Tests of peers go
 * last. */
static int rank_of(struct want want) {
    return want.kind == TEST_PEERS ? 2 : !want.is_risky;
}

static void start_runs(struct node *node) {
    struct world *world = &node->world;
    bool is_looking = false;

    for (int rank = 0; rank <= 2 && !is_looking; rank++)
        FOR_EACH(gpu, world->gpus, world->n_gpus) {
            if (!gpu->node || run_find(&node->tester, gpu->address) || is_looking)
                continue;

            struct subject subject = subject_of_gpu(world, gpu);
            struct gpu_record *record = compute_find(&world->compute, gpu->address);
            struct want want = want_find(node, &subject, record);
            if (!node_has_reached(node, want.due_usec))
                record->waiting = NULL;
            else if (rank_of(want) == rank)
                is_looking = try_to_start(node, &subject, record, want);
        }
    node->tester.look_usec = is_looking ? node->tester.look_usec : 0;
}

void tester_run(struct node *node) {
    struct world *world = &node->world;

    if (!node->is_ready)
        return;
    follow_runs(node);
    operator_test_follow(node);
    first_run_follow(node);
    returns_update(node);
    if (find_probes(node) != node->tester.probes) {
        node->tester.probes = find_probes(node);
        node_reshape(node);
    }
    if (!node->tester.probes || node->must_reshape) {
        node->tester.look_usec = node->tester.probes ? node->tester.look_usec : 0;
        return;
    }
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->node)
            update_record(node, gpu, results_record(&world->compute, gpu->address));
    start_runs(node);
}

bool tester_is_in_way(const struct node *node, const struct runner *runner) {
    const struct world *world = &node->world;

    FOR_EACH(own, world->gpus, world->n_gpus) {
        if (!runner_uses_gpu(runner, (size_t)(own - world->gpus), 0))
            continue;
        if (gpu_is_under_test(world, own))
            return true;
        FOR_EACH(run, node->tester.runs, node->tester.n_runs) {
            int index = world_find_gpu(world, (*run)->gpus[0].address);

            if ((*run)->state <= RUN_ENDING && index >= 0 &&
                gpus_share_hive(own, &world->gpus[index]) &&
                ((*run)->state == RUN_ENDING || (*run)->plan.extent != IDLE_GPU))
                return true;
        }
    }
    return false;
}

void tester_done(struct node *node) {
    FOR_EACH(run, node->tester.runs, node->tester.n_runs)
        run_free(*run);
    free(node->tester.runs);
    free(node->tester.operator_test);
    results_done(&node->world.compute);
}
