/* Whose a process or a container is, which decides what root kills. Each round makes up a history
 * of two runners of one user, and things whose true maker the test knows. */
#include "checks/ownership.h"

#include "tests/unit/unit.h"

#define N_JOBS 3
#define JOB_TICKS 1000
/* So that a container's time, which is cut to the second, can fall on either side of a job's start.
 */
#define TICK_USEC (10 * USEC_PER_MSEC)

struct scene {
    uint64_t seed;
    struct world world;
    struct runner runners[2];
    struct job jobs[2][N_JOBS];
    struct account_facts accounts[2];
    struct stray_facts strays;
    struct container_facts containers;
    struct sample stray_sample, container_sample, account_samples[2];
};

static unsigned roll(struct scene *scene, unsigned sides) {
    return roll_dice(&scene->seed, sides);
}

static struct job_time at(uint64_t ticks) {
    return (struct job_time){{ticks, ticks * TICK_USEC}, ticks};
}

/* The newest is still running half of the time. */
static void make_jobs(struct scene *scene, size_t number) {
    static struct open_record record;
    struct runner *runner = &scene->runners[number];
    uint64_t ticks = 1000 + roll(scene, JOB_TICKS);

    for (size_t i = N_JOBS; i-- > 0; ticks += JOB_TICKS + 2 + roll(scene, 300)) {
        struct job *job = &scene->jobs[number][i];

        *job = job_make((struct process_id){(int64_t)(100 + 10 * number + i), ticks},
                        ticks * TICK_USEC);
        job->tracking_digest = (uint64_t)job->worker.pid;
        job->record = &record;
        job_advance(job, JOB_ASKS_TO_START, at(ticks));
        job_advance(job, JOB_IS_ADMITTED, at(ticks));
        if (i > 0 || roll(scene, 2))
            job_advance(job, JOB_EXITS, at(ticks + JOB_TICKS));
        else
            scene->strays.workers[scene->strays.n_workers++] =
                (struct live_worker){job->worker, digest_string(DIGEST_START, runner->directory)};
    }
    runner->jobs = scene->jobs[number];
    runner->n_jobs = N_JOBS;
}

static void make_history(struct scene *scene) {
    scene->strays.n_workers = 0;
    make_jobs(scene, 0);
    make_jobs(scene, 1);
    /* A job may have claimed its neighbour's tracking id. */
    if (roll(scene, 8) == 0)
        scene->jobs[0][1].tracking_digest = scene->jobs[1][0].tracking_digest;
}

static int set_up(void **state) {
    struct scene *scene = *state = xcalloc(1, sizeof(struct scene));

    scene->seed = 13;
    scene->containers.is_local = true;
    scene->stray_sample.facts = &scene->strays;
    scene->container_sample.facts = &scene->containers;
    scene->world.samples[PROBE_strays] = &scene->stray_sample;
    for (size_t i = 0; i < 2; i++) {
        struct runner *runner = scene->world.runners[scene->world.n_runners++] = &scene->runners[i];

        runner_set_id(runner, "");

        settings_init(&runner->settings);
        PRINT_STRING(runner->directory, "/runner%zu", i);
        PRINT_STRING(runner->unit.name, "runner%zu.service", i);
        COPY_STRING(scene->accounts[i].real_directory, runner->directory);
        scene->account_samples[i].facts = &scene->accounts[i];
        runner->samples[PROBE_account] = &scene->account_samples[i];
        runner->samples[PROBE_containers] = &scene->container_sample;
    }
    return 0;
}

static int tear_down(void **state) {
    free(*state);
    return 0;
}

/* With a NULL job, a service's or a login's. A job may hide any of its marks. */
static struct stray make_process(struct scene *scene, const struct runner *runner,
                                 const struct job *job) {
    uint64_t ticks =
        job ? job->worker.start_ticks + roll(scene, JOB_TICKS) : roll(scene, 6 * JOB_TICKS);
    struct stray stray = {{5000, ticks},
                          .unit_origin_ticks = ticks,
                          .tracking_origin_ticks = ticks,
                          .marks.is_known = true};
    _cleanup_free_ char *temp = xasprintf("%s/_work/_temp", runner->directory);

    if (roll(scene, 2))
        stray.unit_digest = unit_digest(&runner->unit);
    if (!job) {
        stray.marks.from_service = stray.unit_digest;
    } else if (roll(scene, 4) > 0) {
        stray.marks.from_job = true;
        stray.marks.is_untracked = roll(scene, 4) == 0;
        stray.marks.tracking_digest = stray.marks.is_untracked ? 0 : (uint64_t)job->worker.pid;
        stray.marks.temp_digest = digest_string(DIGEST_START, temp);
    }
    return stray;
}

static struct container make_container(struct scene *scene, const struct runner *runner,
                                       const struct job *job) {
    uint64_t ticks =
        job ? job->worker.start_ticks + roll(scene, JOB_TICKS) : roll(scene, 6 * JOB_TICKS);
    struct container container = {.running = true,
                                  .marks.created_wall_usec =
                                      ticks * TICK_USEC / USEC_PER_SEC * USEC_PER_SEC};

    /* The listing is the first runner's, and shows only that one's marks. */
    if (job && runner != scene->runners) {
        container.marks.of_others = roll(scene, 2);
        container.mounts_workspace = container.marks.of_others && roll(scene, 2);
        return container;
    }
    container.mounts_workspace = roll(scene, 2);
    container.restarts = !job && (container.mounts_workspace || roll(scene, 2));
    if (job && roll(scene, 3) == 0)
        container.marks.job = job->worker;
    else if (job && roll(scene, 2))
        COPY_STRING(container.marks.label, "a1b2c3");
    return container;
}

static void test_only_what_a_finished_job_of_the_runner_made_is_claimed(void **state) {
    struct scene *scene = *state;
    struct subject subject = subject_of_runner(&scene->world, scene->runners);
    unsigned n_processes = 0, n_containers = 0;

    for (unsigned round = 0; round < 50000; round++) {
        make_history(scene);
        const struct runner *maker = &scene->runners[roll(scene, 2)];
        const struct job *job = roll(scene, 4) == 0 ? NULL : &maker->jobs[roll(scene, N_JOBS)];
        bool may_go = maker == scene->runners && job_is_over(job);
        struct stray process = make_process(scene, maker, job);
        struct container container = make_container(scene, maker, job);
        bool process_goes = claim_stray(&subject, &process).kind == CLAIM_FINISHED,
             container_goes = claim_container(&subject, &container).kind == CLAIM_FINISHED;

        assert_true(may_go || (!process_goes && !container_goes));
        /* And what plainly bears its mark is not missed. */
        if (may_go && process.marks.tracking_digest == job->tracking_digest &&
            job->tracking_digest == (uint64_t)job->worker.pid)
            assert_true(process_goes);
        if (may_go && container.marks.job.pid > 0)
            assert_true(container_goes);
        n_processes += process_goes;
        n_containers += container_goes;
    }
    assert_true(n_processes > 5000 && n_containers > 5000);
}

static void test_what_begins_after_the_completed_hook_waits_for_the_worker(void **state) {
    struct scene *scene = *state;
    struct subject subject = subject_of_runner(&scene->world, scene->runners);
    struct job *job = scene->runners->jobs = scene->jobs[0];
    struct stray before = {{5000, 150}, .marks.tracking_digest = 9}, after = before;

    scene->runners->n_jobs = 1;
    after.id.start_ticks = 250;
    *job = job_make((struct process_id){100, 100}, 100 * TICK_USEC);
    job->tracking_digest = 9;
    job_advance(job, JOB_MAY_BE_ENDING, at(200));
    assert_int_equal(claim_stray(&subject, &before).kind, CLAIM_LIVE);
    job_advance(job, JOB_IS_OVER, at(200));
    assert_int_equal(claim_stray(&subject, &before).kind, CLAIM_FINISHED);
    assert_int_equal(claim_stray(&subject, &after).kind, CLAIM_LIVE);
    job_advance(job, JOB_EXITS, at(300));
    assert_int_equal(claim_stray(&subject, &after).kind, CLAIM_FINISHED);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_only_what_a_finished_job_of_the_runner_made_is_claimed),
        TEST(test_what_begins_after_the_completed_hook_waits_for_the_worker),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
