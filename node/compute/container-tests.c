#include "node/compute/container-tests.h"

#include <signal.h>
#include <sys/prctl.h>

#include "checks/docker/container.h"
#include "common/backoff.h"
#include "common/file.h"
#include "common/task.h"
#include "node/compute/tester.h"
#include "node/gpu-use/disturbance.h"
#include "node/private.h"
#include "node/view/job-variables.h"
#include "node/world/samples.h"
#include "probes/docker/container-test.h"

/* A container may open the devices for this long after its test began, and a job that arrives waits
 * no longer than that. */
#define OPENING_USEC (5 * USEC_PER_SEC)
/* A completed hook waits this long for a test, and for the second one that confirms a failure. */
#define TELLING_USEC (20 * USEC_PER_SEC)
#define SAVE_POLL_USEC (20 * USEC_PER_MSEC)
/* A test does not wait for a disk that is stuck. */
#define SAVE_LIMIT_USEC (2 * USEC_PER_SEC)

struct container_run {
    struct node *node;
    struct runner *runner;
    struct task *task;
    struct moment began;
    bool only_tidies, opens_devices;
    char *gpu_flag;
    struct container_plan plan;
};

static void run_free(struct container_run *run) {
    run->runner->container_test.run = NULL;
    task_abandon(run->task);
    free(run->gpu_flag);
    free(run);
}

static int prepare_child(void *userdata) {
    struct container_run *run = userdata;

    return run->only_tidies ? 0 : container_image_make(&run->plan.image);
}

/* The child outlives its parent and an interrupt, so that it still removes what it has made. Each
 * of its requests has a time limit. */
static int run_child(void *shared, void *userdata) {
    const struct container_run *run = userdata;
    struct subject subject = subject_of_runner(&run->node->world, run->runner);
    struct container_result *result = shared;
    sigset_t signals;

    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    prctl(PR_SET_PDEATHSIG, 0);
    if (run->only_tidies)
        result->is_tidy = container_test_tidy(&subject);
    else
        container_test_perform(&subject, &run->plan, result);
    return 0;
}

static void take_result(struct container_test *test, const struct container_result *result,
                        struct moment began) {
    test->latest = *result;
    test->tried_usec = began.usec;
    test->is_owed = false;
    if (result->outcome == CONTAINER_NOT_TESTED)
        return;

    test->last = *result;
    test->began_usec = began.usec;
    test->began_wall_usec = began.wall_usec;
    test->proven_steps |= result->passed_steps;
    test->failure_counts =
        result->outcome == CONTAINER_FAILED && (test->proven_steps & BIT(result->failed_step));
    if (result->outcome == CONTAINER_FAILED)
        test->doubted_steps |= (uint32_t)BIT(result->failed_step);
    test->doubted_steps &= ~test->proven_steps;
}

static void on_gone(void *userdata) {
    struct container_run *run = userdata;

    node_wake(run->node);
    run_free(run);
}

static void on_done(void *shared, int error, void *userdata) {
    struct container_run *run = userdata;
    struct container_test *test = &run->runner->container_test;
    struct container_result result = {0};

    if (error < 0)
        PRINT_STRING(result.message, "the test could not be run: %s", error_text(error));
    else
        result = *(const struct container_result *)shared;
    if (!run->only_tidies && result.outcome != test->latest.outcome)
        test->n_repeats = 0;
    else
        test->n_repeats++;
    if (!run->only_tidies)
        take_result(test, &result, run->began);
    test->may_have_left = !result.is_tidy;
    test->ended_usec = now_usec();

    node_wake(run->node);
    if (run->task)
        kill(task_pid(run->task), SIGKILL);
    else
        run_free(run);
}

static bool is_asked_by_operator(const struct node *node, const struct container_test *test) {
    return node->tester.operator_test && test->operator_test == node->tester.n_operator_tests &&
           test->tried_usec < test->asked_usec;
}

/* A remote engine's host does not have this node's GPUs. */
static bool has_devices(const struct node *node, const struct runner *runner) {
    return !runner->has_remote_engine && node->world.live_known && runner->scope.selected.count > 0;
}

/* The exit of a process that had /dev/kfd open pauses queues on other GPUs too, so the whole node
 * must be idle. */
static bool may_open_devices(struct node *node, const struct runner *runner) {
    struct world *world = &node->world;
    const struct disturbance opening = {
        .kind = DISTURBANCE_TEST,
        .extent = IDLE_NODE,
        .is_by_operator = is_asked_by_operator(node, &runner->container_test),
        .needs_hooks = world->settings->compute.needs_hooks,
    };

    if (!has_devices(node, runner) || !(opening.is_by_operator || runner_is_enforced(runner)))
        return false;
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject subject = subject_of_gpu(world, gpu);

        if (runner_uses_gpu(runner, (size_t)(gpu - world->gpus), 0) &&
            gpu_find_obstacle(node, &subject, opening))
            return false;
    }
    return true;
}

static void plan_devices(struct container_run *run) {
    struct world *world = &run->node->world;
    _cleanup_json_ json_t *variables = job_variables(run->node, run->runner, false);

    run->plan.gpu_flag = run->gpu_flag = xstrdup(json_get_string(variables, "GPU_FLAG"));
    run->opens_devices = may_open_devices(run->node, run->runner);
    if (!run->opens_devices)
        return;
    run->plan.open_by_wall_usec = run->began.wall_usec + OPENING_USEC;
    for (size_t i = 0; i < world->n_gpus; i++)
        if (runner_uses_gpu(run->runner, i, 0))
            occupants_add(&world->occupants, world->gpus[i].address, OCCUPANT_CONTAINER_TEST);
}

static void start(struct node *node, struct runner *runner, bool only_tidies) {
    struct container_run *run = xcalloc(1, sizeof(*run));
    struct task_spec spec = {.shared_size = sizeof(struct container_result),
                             .timeout_usec = container_test_limit_usec(&runner->settings),
                             .grace_usec = container_test_limit_usec(&runner->settings),
                             .prepare = prepare_child,
                             .run = run_child,
                             .on_done = on_done,
                             .on_gone = on_gone,
                             .userdata = run};

    *run = (struct container_run){
        .node = node, .runner = runner, .began = node->now, .only_tidies = only_tidies};
    runner->container_test.run = run;
    if (!only_tidies && has_devices(node, runner))
        plan_devices(run);
    if (run->opens_devices)
        node_wake_at(node, run->began.usec + OPENING_USEC);
    runner_lend_identity(runner, &spec);
    task_start(node->event, &spec, &run->task);
}

static void free_gpus(struct node *node) {
    struct occupants *occupants = &node->world.occupants;

    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners) {
        const struct container_run *run = (*runner)->container_test.run;

        if (run && run->opens_devices && !node_has_reached(node, run->began.usec + OPENING_USEC))
            return;
    }
    for (size_t i = occupants->count; i-- > 0;)
        if (occupants->items[i].occupant == OCCUPANT_CONTAINER_TEST) {
            const struct occupancy gone = occupants->items[i];

            occupants_remove(occupants, gone.address);
        }
}

/* What has worked on one engine says nothing of the next. */
static void note_proofs(const struct subject *subject, const struct docker_ping_facts *ping) {
    const struct container_facts *found = facts_containers(subject);
    struct container_test *test = &subject->runner->container_test;
    uint64_t digest = digest_string(DIGEST_START, ping->outcome.endpoint);
    uint64_t steps = 0;

    if (digest != test->engine_digest)
        test->proven_steps = test->doubted_steps = 0;
    test->engine_digest = digest;
    if (!found || !streq(found->outcome.endpoint, ping->outcome.endpoint))
        return;
    if (found->job_ran_container)
        steps |= BIT(CONTAINER_STEP_START);
    if (found->job_ran_on_network)
        steps |= BIT(CONTAINER_STEP_NETWORK);
    test->proven_steps |= (uint32_t)steps & ~test->doubted_steps;
}

/* A job calls for a test as soon as its log shows the failure, since the next job may be near. A
 * suspect's job calls for one when it has been recorded. */
static void note_jobs(const struct node *node, struct runner *runner) {
    struct container_test *test = &runner->container_test;
    bool is_suspect = memory_suspect_since(&node->world.memory, runner->id);

    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job->start_wall_usec > test->noted_job_wall_usec &&
            (job->record ? job_failed_in_container_setup(&job->record->facts)
                         : is_suspect && job->state == JOB_RECORDED)) {
            test->noted_job_wall_usec = job->start_wall_usec;
            test->asked_usec = node->now.usec;
        }
}

/* Only failures matter here, so a runner that has none is spared the search. */
static const struct finding *find_finding(const struct node *node, const struct runner *runner,
                                          enum check_id id) {
    if (runner->is_known && !runner->standing.has_failure)
        return NULL;
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if (finding->runner == runner && streq(finding->check, check_name(id)))
            return finding;
    return NULL;
}

static bool fails(const struct node *node, const struct runner *runner, enum check_id id) {
    const struct finding *finding = find_finding(node, runner, id);

    return finding && finding->status == STATUS_FAIL;
}

static uint64_t retry_usec(const struct runner *runner, uint64_t limit_usec) {
    const struct container_test *test = &runner->container_test;
    uint64_t first_usec = runner->settings.daemon.interval_usec;

    if (!test->ended_usec)
        return 0;
    return test->ended_usec + backoff_pause_usec(test->n_repeats - MIN(test->n_repeats, 1),
                                                 first_usec, MAX(first_usec, limit_usec));
}

static bool is_called_for(const struct container_test *test) {
    return test->is_owed || test->tried_usec < test->asked_usec;
}

/* Returns when the runner's next unattended test is due. */
static uint64_t find_due_usec(const struct node *node, const struct runner *runner) {
    const struct container_test *test = &runner->container_test;
    const struct finding *finding = find_finding(node, runner, CHECK_docker_container);
    uint64_t later_usec = retry_usec(runner, runner->settings.daemon.backoff_limit_usec);

    if (is_called_for(test))
        return 0;
    if (!finding || (finding->status != STATUS_FAIL && finding->measured != STATUS_FAIL))
        return test->last.outcome == CONTAINER_FAILED ? retry_usec(runner, USEC_PER_DAY)
                                                      : USEC_NEVER;
    /* Policy asks for the tests that confirm a failure, and for those that end it. */
    if (test->latest.outcome != CONTAINER_NOT_TESTED && finding->status != finding->measured)
        return MIN(finding->recheck_usec, later_usec);
    return later_usec;
}

static bool is_engine_taken(struct node *node, const struct runner *runner) {
    FOR_EACH(other, node->world.all_runners, node->world.n_all_runners) {
        const struct container_test *test = &(*other)->container_test;

        if (test->run && !(test->run->task && task_is_late(test->run->task)) &&
            test->engine_digest == runner->container_test.engine_digest)
            return true;
    }
    return runner->container_test.run;
}

/* Waits until the state says that the test may leave something. If it is to open the devices, it
 * also waits for a fresh look at them, since a job may have begun since the last round. */
static bool is_prepared(struct node *node, struct runner *runner) {
    struct container_test *test = &runner->container_test;

    if (!test->preparing_usec) {
        test->preparing_usec = node->now.usec;
        test->mark = 0;
    }
    test->may_have_left = true;
    bool has_looked = !may_open_devices(node, runner) ||
                      node_measure(node, NULL, DEPTH_QUICK, test->preparing_usec);

    if (node->options.is_saved(node->options.userdata, &test->mark) ||
        node->now.usec >= test->preparing_usec + SAVE_LIMIT_USEC)
        return has_looked;
    node_wake_at(node, node->now.usec + SAVE_POLL_USEC);
    return false;
}

static bool has_test(const struct node *node, const struct subject *subject) {
    return check_is_selected(node, CHECK_docker_container, subject->settings) &&
           !exempt_from_container_test(subject);
}

/* Settles a call for a test that cannot run, so that nothing waits for it. */
static void give_up(struct node *node, struct container_test *test, const char *reason) {
    struct container_result result = {0};

    if (!is_called_for(test))
        return;
    COPY_STRING(result.message, reason);
    take_result(test, &result, node->now);
    node_wake(node);
}

/* Returns true while a test is being prepared. */
static bool follow_runner(struct node *node, struct runner *runner) {
    struct subject subject = subject_of_runner(&node->world, runner);
    const struct docker_ping_facts *ping = facts_docker_ping(&subject);
    struct container_test *test = &runner->container_test;
    bool is_asked = is_asked_by_operator(node, test);
    bool is_in_use = node->options.periodic && runner_is_tended(runner) && has_test(node, &subject);
    bool answers = ping && ping->outcome.kind == DOCKER_ANSWERED;
    bool has_fault =
        fails(node, runner, CHECK_docker_engine) || fails(node, runner, CHECK_docker_leftovers);

    if (answers)
        note_proofs(&subject, ping);
    if (is_in_use)
        note_jobs(node, runner);
    if (is_in_use && has_fault && !is_asked) {
        test->is_owed |= runner->placement.side == SIDE_OUT;
        return false;
    }
    if (!is_in_use && !is_asked)
        give_up(node, test, "");
    if (test->run || (!is_in_use && !is_asked && !test->may_have_left))
        return false;
    if (is_called_for(test) && !node_measure(node, runner, DEPTH_FULL, 0))
        return false;
    if (!answers || !runner->has_credentials || (is_asked && !has_test(node, &subject))) {
        give_up(node, test, "the engine does not answer");
        return false;
    }
    if (is_engine_taken(node, runner))
        return false;

    bool is_left_alone = runner->placement.hold || node_is_recovering(node);
    if (is_asked ||
        (is_in_use && !is_left_alone && node_has_reached(node, find_due_usec(node, runner)))) {
        if (!is_prepared(node, runner))
            return true;
        start(node, runner, false);
    } else if (test->may_have_left && node->options.periodic &&
               node_has_reached(node,
                                retry_usec(runner, runner->settings.daemon.backoff_limit_usec))) {
        start(node, runner, true);
    }
    return false;
}

void container_tests_run(struct node *node) {
    free_gpus(node);
    if (!node->is_ready || node->must_reshape)
        return;
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (!follow_runner(node, *runner))
            (*runner)->container_test.preparing_usec = 0;
}

void container_tests_done(struct node *node) {
    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners)
        if ((*runner)->container_test.run)
            run_free((*runner)->container_test.run);
    free_gpus(node);
}

bool container_tests_will_tell(struct node *node, const struct runner *runner) {
    const struct container_test *test = &runner->container_test;
    bool is_confirming = test->latest.outcome == CONTAINER_FAILED && test->failure_counts;

    return (test->tried_usec < test->asked_usec || is_confirming) &&
           !runner->standing.lasting_blocker && !runner->placement.hold &&
           !node_has_reached(node, test->asked_usec + TELLING_USEC);
}

void container_tests_clear(struct node *node, bool forgets_proofs) {
    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners) {
        struct container_test *test = &(*runner)->container_test;

        /* A failure that counts is tried again at once, so that `clear` returns no runner whose
         * engine is still broken. */
        test->is_owed |= test->failure_counts && !forgets_proofs;
        test->last = test->latest = (struct container_result){0};
        test->began_usec = test->n_repeats = 0;
        test->failure_counts = false;
        if (forgets_proofs)
            test->proven_steps = 0;
    }
}

void container_tests_ask(struct node *node, uint64_t operator_test, int gpu_index) {
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        if (gpu_index < 0 || runner_uses_gpu(*runner, (size_t)gpu_index, 0)) {
            (*runner)->container_test.operator_test = operator_test;
            (*runner)->container_test.asked_usec = now_usec();
        }
}

struct container_progress container_tests_report(struct node *node, uint64_t operator_test) {
    static const char *const outcomes[] = {[CONTAINER_NOT_TESTED] = "not tested",
                                           [CONTAINER_PASSED] = "passed",
                                           [CONTAINER_FAILED] = "failed"};
    struct container_progress progress = {.rows = must(json_array()), .is_done = true};

    FOR_EACH(runner, node->world.runners, node->world.n_runners) {
        struct subject subject = subject_of_runner(&node->world, *runner);
        const struct container_test *test = &(*runner)->container_test;
        bool is_done = test->tried_usec >= test->asked_usec;
        bool has_failed = is_done && test->latest.outcome == CONTAINER_FAILED;
        const char *warning = has_failed && !test->failure_counts
                                  ? "the test itself is in doubt, since that has not worked here"
                                  : NULL;

        if (test->operator_test != operator_test || !has_test(node, &subject))
            continue;
        json_array_append_new(
            progress.rows,
            must(json_pack("{so ss so so sb}", "runner", json_text((*runner)->name), "result",
                           is_done ? outcomes[test->latest.outcome] : "pending", "message",
                           json_text(is_done ? test->latest.message : ""), "warning",
                           json_text_or_null(warning), "failed", has_failed)));
        progress.is_done &= is_done;
        progress.has_failed |= has_failed;
    }
    return progress;
}
