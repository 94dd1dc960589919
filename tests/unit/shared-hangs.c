/* Runners 0 and 1 share GPU 0, as with partitions, and runner 2 has GPU 1. */
#include "node/policy/remember.h"
#include "tests/unit/unit.h"

#define ROUNDS 20

struct scene {
    bool is_hostile;      /* every job of runner 0 has one source */
    bool sibling_hangs;   /* now and then, as under a broken main branch */
    bool sibling_is_user; /* runner 2 has GPU 0 too, so its passes compare nothing */
    bool has_own_work;    /* the work of runner 0 never runs on the sibling */
    bool has_good_rounds; /* every third round passes */
};

struct bed {
    struct world world;
    struct settings settings;
    struct runner runners[3], *all[3];
    struct job jobs[3];
    struct open_record open[3];
};

static void end_job(struct bed *bed, size_t index, bool hangs) {
    struct job *job = &bed->jobs[index];
    struct job_gpu gpu = {0};
    struct cause hang = {.kind = CAUSE_GPU_HANG, .last_wall_usec = job->end_wall_usec};
    struct job_record record = {.result = hangs ? JOB_RESULT_FAILED : JOB_RESULT_SUCCEEDED,
                                .gpus = &gpu,
                                .n_gpus = 1,
                                .causes = {.items = &hang, .count = hangs}};

    COPY_STRING(gpu.address, bed->world.gpus[index / 2].address);
    COPY_STRING(hang.gpu, gpu.address);
    remember_job(&bed->world, &bed->runners[index], job, &record, job->end_wall_usec);
    job->record = NULL;
}

static void play_round(struct bed *bed, struct scene scene, uint32_t round) {
    uint64_t start_usec = USEC_PER_DAY + round * USEC_PER_HOUR;
    bool hangs = !scene.has_good_rounds || round % 3 != 0;

    for (uint32_t i = 0; i < ELEMENTSOF(bed->jobs); i++) {
        bed->open[i].origin =
            (struct job_origin){.project = 1,
                                .work = i == 0 && scene.has_own_work ? 2 : 1,
                                .source = i == 0 && scene.is_hostile ? 1 : 10 * round + i};
        bed->jobs[i] = (struct job){.worker = {.pid = 1 + i, .start_ticks = round},
                                    .end_ticks = round,
                                    .start_wall_usec = start_usec,
                                    .admitted_wall_usec = start_usec,
                                    .end_wall_usec = start_usec + 10 * USEC_PER_MINUTE,
                                    .record = &bed->open[i]};
    }
    end_job(bed, 1, hangs);
    end_job(bed, 0, hangs);
    end_job(bed, 2, scene.sibling_hangs && round % 4 == 2);
}

/* Returns the round in which GPU 0 goes out, or 0. */
static unsigned play(struct scene scene) {
    _cleanup_free_ struct bed *bed = xcalloc(1, sizeof(*bed));
    struct world *world = &bed->world;
    unsigned out = 0;

    settings_init(&bed->settings);
    world->settings = &bed->settings;
    world->all_runners = bed->all;
    world->n_all_runners = ELEMENTSOF(bed->all);
    world->n_gpus = 2;
    COPY_STRING(world->gpus[0].address, "0000:05:00.0");
    COPY_STRING(world->gpus[1].address, "0000:26:00.0");
    for (size_t i = 0; i < ELEMENTSOF(bed->all); i++) {
        bed->all[i] = &bed->runners[i];
        PRINT_STRING(bed->runners[i].id, "%zu", i);
        bed->runners[i].scope.touched[i / 2] = 1;
        bed->runners[i].jobs = &bed->jobs[i];
        bed->runners[i].n_jobs = 1;
    }
    bed->runners[2].scope.touched[0] = scene.sibling_is_user;

    for (unsigned round = 1; round <= ROUNDS && !out; round++) {
        play_round(bed, scene, round);
        if (memory_find_gpu(&world->memory, &world->stays, world->gpus[0].address)
                ->unexplained_since_wall_usec)
            out = round;
    }
    fields_release(job_memory_fields, &world->memory);
    return out;
}

static void test_shared_gpu_that_keeps_hanging_is_out_at_the_fifth_hang(void **state) {
    assert_int_equal(play((struct scene){0}), 5);
}

static void test_shared_gpu_stays_while_the_work_may_explain_its_hangs(void **state) {
    assert_int_equal(play((struct scene){.is_hostile = true}), 0);
    assert_int_equal(play((struct scene){.sibling_hangs = true}), 0);
    assert_int_equal(play((struct scene){.sibling_is_user = true}), 0);
    assert_int_equal(play((struct scene){.has_own_work = true}), 0);
    assert_int_equal(play((struct scene){.has_good_rounds = true}), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_shared_gpu_that_keeps_hanging_is_out_at_the_fifth_hang),
        cmocka_unit_test(test_shared_gpu_stays_while_the_work_may_explain_its_hangs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
