/* A seeded pool of runners with one GPU each, which works through 10,000 jobs for each case.
 *
 * The product's own code remembers the jobs, judges the kernel's events and keeps runners out. This
 * file makes up only the work and the faults. It asserts the bounds, and prints the tables of
 * docs/figures.md. For "without", no job is remembered and no event is marked as a job's, which
 * leaves the count of hangs within an hour in gpu.kernel. */
#include "checks/check.h"
#include "checks/table.h"
#include "node/policy/policy.h"
#include "node/policy/remember.h"
#include "tests/unit/unit.h"

#define N_JOBS 10000
#define POOL_MAX 8
#define N_AUTHORS 40
#define RESET_USEC (20 * USEC_PER_SEC)
/* A passing fault must end with the good samples that follow its reset. */
#define OUTAGE_LIMIT_USEC (RESET_USEC + 5 * USEC_PER_SEC)
/* A person takes this long to clear a latch, and to replace the GPU if it is sick. */
#define PERSON_USEC (8 * USEC_PER_HOUR)
/* The first runner falls sick once it has had this many jobs since it was last mended. */
#define SOUND_JOBS 50

struct scenario {
    const char *name;
    unsigned n_projects;
    bool main_fails, main_hangs; /* in the first project, and with the pull requests built on it */
    unsigned flaky_percent, hostile_percent, stray_hangs_per_1000;
    bool hostile_aims; /* it hangs only the first GPU, and passes on the others */
    unsigned sick_hang_percent;
    bool sick_fails;
    uint64_t idle_usec; /* between two jobs of a runner */
};

struct work {
    struct job_origin origin;
    bool is_hostile, is_on_main, is_rerun;
};

struct seat {
    struct world world; /* has only this runner's GPU, so no reset takes in a hive */
    struct kernel_event events[KERNEL_EVENTS_MAX];
    struct runner runner;
    struct policy policy;
    struct work work;
    bool is_busy, hangs, fails;
    uint64_t next_usec;
};

struct tally {
    unsigned n_lost, n_false, n_suspects, n_found, most_jobs_to_find;
    unsigned n_found_late; /* after more than five jobs */
};

struct pool {
    const struct scenario *scenario;
    bool remembers;
    struct settings settings;
    struct job_memory memory;
    struct seat seats[POOL_MAX];
    struct work reruns[POOL_MAX];
    size_t n_reruns;
    uint64_t seed;
    unsigned n_runs, n_first_seat_jobs;
    struct tally tally;
};

static bool chance(struct pool *pool, unsigned percent) {
    return roll_dice(&pool->seed, 100) < percent;
}

static bool is_sick(const struct pool *pool, const struct seat *seat) {
    return seat == pool->seats && pool->n_first_seat_jobs > SOUND_JOBS &&
           (pool->scenario->sick_hang_percent || pool->scenario->sick_fails);
}

/* Three runs in ten are pushes. A hostile author makes up a job's name for every other run. */
static struct work next_work(struct pool *pool) {
    bool is_hostile = chance(pool, pool->scenario->hostile_percent);
    unsigned project = is_hostile ? 0 : roll_dice(&pool->seed, pool->scenario->n_projects);
    char repository[16], job[16], run[16], actor[16];

    PRINT_STRING(repository, "%u", project);
    PRINT_STRING(run, "%u", ++pool->n_runs);
    PRINT_STRING(job, "%u",
                 is_hostile && chance(pool, 50) ? pool->n_runs : roll_dice(&pool->seed, 3));
    PRINT_STRING(actor, "%u", is_hostile ? N_AUTHORS : roll_dice(&pool->seed, N_AUTHORS));
    return (struct work){.origin = origin_from_names(&(struct job_names){
                             .repository = repository,
                             .workflow = "tests",
                             .job = job,
                             .run_id = run,
                             .event = !is_hostile && chance(pool, 30) ? "push" : "pull_request",
                             .actor = actor}),
                         .is_hostile = is_hostile,
                         .is_on_main = project == 0};
}

/* A job takes 5 to 25 minutes, whether it ends well or not. */
static void begin_job(struct pool *pool, struct seat *seat) {
    const struct scenario *scenario = pool->scenario;
    struct work work = pool->n_reruns > 0 ? pool->reruns[--pool->n_reruns] : next_work(pool);
    /* The main branch is broken for 200 runs, and then mended for 200. */
    bool is_broken = work.is_on_main && pool->n_runs / 200 % 2 == 1;

    pool->n_first_seat_jobs += seat == pool->seats;
    seat->work = work;
    seat->hangs = (is_broken && scenario->main_hangs) ||
                  (work.is_hostile && (seat == pool->seats || !scenario->hostile_aims)) ||
                  roll_dice(&pool->seed, 1000) < scenario->stray_hangs_per_1000 ||
                  (is_sick(pool, seat) && chance(pool, scenario->sick_hang_percent));
    seat->fails = seat->hangs || (is_broken && scenario->main_fails) ||
                  chance(pool, scenario->flaky_percent) ||
                  (is_sick(pool, seat) && scenario->sick_fails);
    seat->is_busy = true;
    seat->next_usec += scenario->idle_usec + (300 + roll_dice(&pool->seed, 1200)) * USEC_PER_SEC;
}

static void log_event(struct pool *pool, struct seat *seat, enum kernel_kind kind) {
    struct kernel_history *log = &seat->world.kernel;

    while (log->count > 0 &&
           log->events[0].last_usec + 2 * pool->settings.kernel.window_usec < seat->next_usec)
        memmove(log->events, log->events + 1, --log->count * sizeof(*log->events));
    log->events[log->count] = (struct kernel_event){.kind = kind,
                                                    .first_usec = seat->next_usec,
                                                    .last_usec = seat->next_usec,
                                                    .is_under_job = pool->remembers};
    COPY_STRING(log->events[log->count].address, seat->world.gpus[0].address);
    log->count++;
}

/* Returns whether the GPU fails now. */
static bool judge(struct pool *pool, struct seat *seat, bool *ret_latched) {
    static const enum check_id ids[] = {CHECK_gpu_kernel, CHECK_gpu_hangs};
    _cleanup_(findings_done) struct findings findings = {0};
    struct subject subjects[] = {subject_of_node(&seat->world),
                                 subject_of_gpu(&seat->world, seat->world.gpus)};
    bool fails = false;

    seat->world.kernel.now_usec = seat->next_usec;
    for (size_t i = 0; i < ELEMENTSOF(ids); i++) {
        size_t first = findings.count;

        check_get(ids[i])->judge(&subjects[i], &findings);
        FOR_EACH(finding, findings.items + first, findings.count - first) {
            COPY_STRING(finding->check, check_name(ids[i]));
            finding->measured = finding->status;
            finding->sampled_usec = seat->next_usec;
        }
    }
    policy_apply(&seat->policy, &pool->settings, &findings,
                 (struct moment){.usec = seat->next_usec, .wall_usec = seat->next_usec}, false);
    FOR_EACH(finding, findings.items, findings.count) {
        fails |= MAX(finding->status, finding->measured) == STATUS_FAIL;
        *ret_latched |= finding->latched;
    }
    return fails;
}

static void note_found(struct pool *pool) {
    pool->tally.n_found_late += pool->n_first_seat_jobs - SOUND_JOBS > 5;
    pool->tally.n_found++;
    pool->tally.most_jobs_to_find =
        MAX(pool->tally.most_jobs_to_find, pool->n_first_seat_jobs - SOUND_JOBS);
    pool->n_first_seat_jobs = 0;
}

static void sit_out_hang(struct pool *pool, struct seat *seat) {
    uint64_t hang_usec = seat->next_usec;
    bool is_latched = false;

    log_event(pool, seat, KERNEL_HANG);
    judge(pool, seat, &is_latched);
    seat->next_usec += USEC_PER_SEC;
    judge(pool, seat, &is_latched);
    seat->next_usec = hang_usec + RESET_USEC;
    log_event(pool, seat, KERNEL_RESET_DONE);
    while (judge(pool, seat, &is_latched) && !is_latched)
        seat->next_usec += seat->next_usec - hang_usec < OUTAGE_LIMIT_USEC
                               ? USEC_PER_SEC
                               : pool->settings.daemon.interval_usec;

    if (!is_sick(pool, seat))
        pool->tally.n_false += is_latched || seat->next_usec - hang_usec > OUTAGE_LIMIT_USEC;
    else if (is_latched)
        note_found(pool);
    if (!is_latched)
        return;
    seat->next_usec += PERSON_USEC;
    seat->world.kernel.count = 0;
    policy_clear(&seat->policy, NULL, "");
    forget_runs_of_gpu(&seat->world, seat->world.gpus[0].address);
}

static void remember(struct pool *pool, struct seat *seat) {
    struct open_record open = {.origin = seat->work.origin};
    struct job job = {.admitted_wall_usec = 1, .record = &open};
    struct job_gpu gpu = {0};
    struct cause hang = {.kind = CAUSE_GPU_HANG};
    struct job_record record = {.result = seat->fails ? JOB_RESULT_FAILED : JOB_RESULT_SUCCEEDED,
                                .gpus = &gpu,
                                .n_gpus = 1,
                                .causes = {.items = &hang, .count = seat->hangs}};
    bool was_suspect = memory_suspect_since(&seat->world.memory, seat->runner.id);

    COPY_STRING(gpu.address, seat->world.gpus[0].address);
    COPY_STRING(hang.gpu, gpu.address);
    remember_job(&seat->world, &seat->runner, &job, &record, seat->next_usec);
    if (was_suspect || !memory_suspect_since(&seat->world.memory, seat->runner.id))
        return;
    if (!is_sick(pool, seat))
        pool->tally.n_suspects++;
    else if (pool->scenario->sick_fails)
        note_found(pool);
}

/* A job that hung is run once more, by the next runner that is free. */
static void end_job(struct pool *pool, struct seat *seat) {
    seat->is_busy = false;
    seat->world.memory = pool->memory;
    pool->tally.n_lost += seat->fails && is_sick(pool, seat);
    if (pool->remembers)
        remember(pool, seat);
    if (seat->hangs)
        sit_out_hang(pool, seat);
    if (seat->hangs && !seat->work.is_rerun) {
        seat->work.is_rerun = true;
        pool->reruns[pool->n_reruns++] = seat->work;
    }
    pool->memory = seat->world.memory;
}

/* `resets` is the setting of that name, or 0 for its default. */
static struct tally play(const struct scenario *scenario, size_t n_seats, bool remembers,
                         uint64_t resets) {
    _cleanup_free_ struct pool *pool = xcalloc(1, sizeof(*pool));

    pool->scenario = scenario;
    pool->remembers = remembers;
    pool->seed = 1;
    settings_init(&pool->settings);
    pool->settings.kernel.resets = resets ?: pool->settings.kernel.resets;
    FOR_EACH(seat, pool->seats, n_seats) {
        seat->world.settings = &pool->settings;
        seat->world.kernel.events = seat->events;
        seat->world.n_gpus = 1;
        seat->next_usec = USEC_PER_DAY;
        PRINT_STRING(seat->world.gpus[0].address, "0000:%02x:00.0", (uint8_t)(seat - pool->seats));
        COPY_STRING(seat->runner.id, seat->world.gpus[0].address);
    }
    for (unsigned n_ended = 0; n_ended < N_JOBS;) {
        struct seat *next = pool->seats;

        FOR_EACH(seat, pool->seats, n_seats)
            if (seat->next_usec < next->next_usec)
                next = seat;
        n_ended += next->is_busy;
        if (next->is_busy)
            end_job(pool, next);
        else
            begin_job(pool, next);
    }
    FOR_EACH(seat, pool->seats, n_seats)
        policy_done(&seat->policy);
    fields_release(job_memory_fields, &pool->memory);
    return pool->tally;
}

/* Prints a row, and returns its figures with the memory. */
static struct tally compare(const struct scenario *scenario, size_t n_seats) {
    struct tally without = play(scenario, n_seats, false, 0),
                 with = play(scenario, n_seats, true, 0);

    printf("| %s | %zu | %u | %u | %u | %u | %u | %u | %u | %u |\n", scenario->name, n_seats,
           without.n_lost, with.n_lost, without.n_false, with.n_false, with.n_suspects,
           with.n_found, with.n_found - with.n_found_late, with.most_jobs_to_find);
    return with;
}

static const struct scenario strays = {.name = "3% of jobs hang any GPU",
                                       .n_projects = 4,
                                       .stray_hangs_per_1000 = 30},
                             often_hangs = {.name = "A GPU hangs 30% of jobs",
                                            .n_projects = 4,
                                            .sick_hang_percent = 30};

static void test_bad_work_keeps_no_sound_runner_out(void **state) {
    static const struct scenario cases[] = {
        {.name = "Main fails everywhere", .n_projects = 4, .main_fails = true},
        {.name = "Main hangs any GPU", .n_projects = 4, .main_hangs = true},
        {.name = "The same, one repository", .n_projects = 1, .main_hangs = true},
        {.name = "A suite fails 30% of the time", .n_projects = 1, .flaky_percent = 30},
        {.name = "A hostile author hangs any GPU", .n_projects = 4, .hostile_percent = 20},
        {.name = "A hostile author aims at one GPU",
         .n_projects = 4,
         .hostile_percent = 80,
         .hostile_aims = true},
    };

    FOR_EACH(scenario, cases, ELEMENTSOF(cases)) {
        assert_int_equal(compare(scenario, 1).n_false, 0);
        assert_int_equal(compare(scenario, POOL_MAX).n_false, 0);
    }
}

static void test_gpu_that_hangs_every_job_is_out_within_five(void **state) {
    static const struct scenario cases[] = {
        {.name = "A GPU hangs every job", .n_projects = 4, .sick_hang_percent = 100},
        {.name = "The same, one repository", .n_projects = 1, .sick_hang_percent = 100},
        {.name = "The same, jobs 2 hours apart",
         .n_projects = 4,
         .sick_hang_percent = 100,
         .idle_usec = 2 * USEC_PER_HOUR},
    };

    FOR_EACH(scenario, cases, ELEMENTSOF(cases)) {
        struct tally alone = compare(scenario, 1), among_eight = compare(scenario, POOL_MAX);

        /* With no sibling and one repository, this looks like a main branch that hangs any GPU. */
        assert_int_equal(alone.n_found > 0, scenario->n_projects > 1);
        assert_true(among_eight.n_found > 10);
        assert_in_range(among_eight.most_jobs_to_find, 3, 5);
    }
}

static void test_runner_that_fails_every_job_becomes_a_suspect(void **state) {
    static const struct scenario fails = {
        .name = "A runner fails every job", .n_projects = 4, .sick_fails = true};

    assert_int_equal(compare(&fails, 1).n_found, 0);
    assert_in_range(compare(&fails, POOL_MAX).most_jobs_to_find, 4, 6);
}

static void test_higher_limit_trades_lost_jobs_for_false_withdrawals(void **state) {
    struct tally sick[3], sound[3];

    compare(&often_hangs, 1);
    compare(&often_hangs, POOL_MAX);
    compare(&strays, 1);
    compare(&strays, POOL_MAX);
    compare(&(struct scenario){.name = "The same, and a hostile author aims at one GPU",
                               .n_projects = 4,
                               .stray_hangs_per_1000 = 30,
                               .hostile_percent = 80,
                               .hostile_aims = true},
            POOL_MAX);
    printf("| `resets` | Lost for each find at 30%% | False at 3%% |\n");
    for (unsigned i = 0; i < ELEMENTSOF(sick); i++) {
        sick[i] = play(&often_hangs, POOL_MAX, true, i + 2);
        sound[i] = play(&strays, POOL_MAX, true, i + 2);
        printf("| %u | %.1f | %u |\n", i + 2, (double)sick[i].n_lost / sick[i].n_found,
               sound[i].n_false);
    }
    assert_true(sick[0].n_lost < sick[2].n_lost);
    assert_true(sound[0].n_false > sound[2].n_false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bad_work_keeps_no_sound_runner_out),
        cmocka_unit_test(test_gpu_that_hangs_every_job_is_out_within_five),
        cmocka_unit_test(test_runner_that_fails_every_job_becomes_a_suspect),
        cmocka_unit_test(test_higher_limit_trades_lost_jobs_for_false_withdrawals),
    };

    printf("| Case | Runners | Lost without | Lost with | False without | False with | "
           "Sound suspects | Found | Within five jobs | Most jobs |\n");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
