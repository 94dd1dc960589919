/* Placement, admission and a job's states, over every input or a seeded sample of them. */
#include "node/policy/admission.h"
#include "node/policy/placement.h"
#include "tests/unit/unit.h"

#define NOW_USEC USEC_PER_DAY

struct situation {
    struct standing standing;
    struct hold own_hold, node_hold;
    struct settings settings;
    struct placement_query query;
};

/* Each bit of `number` decides one input. */
static void make_situation(struct situation *situation, unsigned number) {
    situation->standing =
        (struct standing){(enum verdict)(number >> 12), .in_doubt = number & 1, .blind = number & 2,
                          .awaits_test = number & 4, .since_usec = number & 8 ? 1 : NOW_USEC - 1};
    situation->own_hold.is_set = number & 16;
    situation->node_hold.is_set = number & 32;
    situation->settings.daemon.mode = number & 64     ? MODE_OBSERVE
                                      : number & 2048 ? MODE_WARN
                                                      : MODE_ENFORCE;
    situation->settings.daemon.on_unknown = number & 128 ? ON_UNKNOWN_IGNORE : ON_UNKNOWN_WITHDRAW;
    situation->query = (struct placement_query){
        &situation->standing,           &situation->own_hold,        &situation->node_hold,
        &situation->settings,           .is_enrolled = number & 256, .is_known = number & 512,
        .is_recovering = number & 1024, .now_usec = NOW_USEC};
}

static void test_placement_in_every_situation(void **state) {
    _cleanup_free_ struct situation *situation = xcalloc(1, sizeof(*situation));
    const struct standing *standing = &situation->standing;
    const struct placement_query *query = &situation->query;

    settings_init(&situation->settings);
    for (unsigned number = 0; number < 3 << 12; number++) {
        make_situation(situation, number);
        struct placement placement = placement_decide(query);
        bool is_held = situation->own_hold.is_set || situation->node_hold.is_set,
             must_be_out =
                 is_held || standing->verdict == VERDICT_UNHEALTHY || query->is_recovering,
             minds_unknown = standing->verdict == VERDICT_UNKNOWN &&
                             situation->settings.daemon.on_unknown == ON_UNKNOWN_WITHDRAW,
             may_act =
                 query->is_enrolled && (situation->settings.daemon.mode == MODE_ENFORCE || is_held);

        assert_int_equal(placement.side, may_act ? placement.deserved : SIDE_IN);
        assert_int_equal(placement.hold != NULL, is_held);
        /* Neither our own trouble nor a doubt takes a runner out. */
        assert_int_equal(placement.deserved == SIDE_OUT,
                         must_be_out || (minds_unknown && !standing->blind && !standing->in_doubt &&
                                         standing->since_usec == 1));
        /* Nothing comes back without evidence. */
        assert_int_equal(placement.deserved == SIDE_IN,
                         !must_be_out && !minds_unknown && query->is_known && !standing->in_doubt &&
                             !standing->awaits_test);

        /* The time alone changes it only when it says so. */
        situation->query.now_usec = MIN(placement.review_usec, 100 * NOW_USEC) - 1;
        assert_int_equal(placement_decide(query).deserved, placement.deserved);
        situation->query.now_usec++;
        assert_int_equal(placement_decide(query).deserved != placement.deserved,
                         placement.review_usec != USEC_NEVER);
    }
}

/* A node with two GPUs that Kubernetes may taint. */
static struct world *make_cluster_node(struct settings *settings) {
    struct world *world = xcalloc(1, sizeof(*world));

    settings_init(settings);
    settings->daemon.mode = MODE_ENFORCE;
    settings->kubernetes.taint = true;
    world->settings = settings;
    for (; world->n_gpus < 2; world->n_gpus++) {
        PRINT_STRING(world->gpus[world->n_gpus].address, "gpu%zu", world->n_gpus);
        world->gpus[world->n_gpus].node = &world->live.nodes[world->n_gpus];
    }
    return world;
}

static struct condition place_with(struct world *world, struct finding *finding) {
    placement_update(&(struct placement_pass){
        .world = world,
        .findings = &(struct findings){.items = finding, .count = 1},
        .now.usec = NOW_USEC,
        .standing = &(struct standing){0},
        .placement = &(struct placement){0},
    });
    return world->cluster.condition;
}

static void test_gpus_and_taint_follow_one_fault(void **state) {
    _cleanup_free_ struct settings *settings = xcalloc(1, sizeof(*settings));
    _cleanup_free_ struct world *world = make_cluster_node(settings);
    struct finding fault = {.status = STATUS_FAIL, .measured = STATUS_FAIL, .gpu = "gpu1"};

    struct condition condition = place_with(world, &fault);
    assert_int_equal(condition.state, CONDITION_UNHEALTHY);
    assert_int_equal(condition.failed_gpus, BIT(1));
    assert_true(condition.deserves_taint && condition.asks_brake);
    assert_false(world->gpus[0].is_out);
    assert_true(world->gpus[1].has_fault && world->gpus[1].is_kept_from_pods);

    /* While the device plugin withholds the failed GPU, pods may use the other. */
    world->cluster.is_polled = true;
    assert_false(place_with(world, &fault).deserves_taint);

    fault.latched = true;
    assert_false(place_with(world, &fault).asks_brake);

    fault.is_of_held_gpu = true;
    assert_int_equal(place_with(world, &fault).state, CONDITION_HEALTHY);
}

static void test_only_a_hold_keeps_pods_away_in_observe_mode(void **state) {
    _cleanup_free_ struct settings *settings = xcalloc(1, sizeof(*settings));
    _cleanup_free_ struct world *world = make_cluster_node(settings);
    struct finding fault = {.status = STATUS_FAIL, .measured = STATUS_FAIL, .gpu = "gpu1"};

    settings->daemon.mode = MODE_OBSERVE;
    assert_false(place_with(world, &fault).deserves_taint);
    assert_true(world->gpus[1].is_out);
    assert_false(world->gpus[1].is_kept_from_pods);

    world->hold.is_set = true;
    struct condition condition = place_with(world, &fault);
    assert_int_equal(condition.state, CONDITION_HELD);
    assert_true(condition.deserves_taint && world->gpus[0].is_kept_from_pods);
    assert_false(condition.asks_brake);
}

static void test_held_gpu_taints_the_node_unless_it_is_withheld(void **state) {
    _cleanup_free_ struct settings *settings = xcalloc(1, sizeof(*settings));
    _cleanup_free_ struct world *world = make_cluster_node(settings);
    struct hold hold = {.is_set = true, .gpu = "gpu1"};
    struct finding fine = {.status = STATUS_OK, .measured = STATUS_OK};

    settings->daemon.mode = MODE_OBSERVE;
    world->gpu_holds = &(struct hold *){&hold};
    world->n_gpu_holds = 1;
    assert_true(place_with(world, &fine).deserves_taint);
    world->cluster.is_polled = true;
    assert_false(place_with(world, &fine).deserves_taint);
}

static void test_taint_lets_a_pod_load_the_driver(void **state) {
    _cleanup_free_ struct settings *settings = xcalloc(1, sizeof(*settings));
    _cleanup_free_ struct world *world = make_cluster_node(settings);
    struct finding fault = {.status = STATUS_FAIL, .measured = STATUS_FAIL};

    world->live_known = true;
    world->gpus[0].node = world->gpus[1].node = NULL;
    assert_false(place_with(world, &fault).deserves_taint);

    world->cluster.offers_gpus = true;
    assert_true(place_with(world, &fault).deserves_taint);

    /* The driver is loaded, and the fault takes a few more samples to end. */
    world->gpus[0].node = &world->live.nodes[0];
    fault.measured = STATUS_OK;
    assert_false(place_with(world, &fault).deserves_taint);
    /* A taint that is there already stays for those samples. */
    world->cluster.is_tainted = true;
    assert_true(place_with(world, &fault).deserves_taint);
}

static struct finding roll_finding(uint64_t *seed) {
    struct finding finding = {.measured = (enum status)roll_dice(seed, STATUS_FAIL + 1),
                              .may_pass = roll_dice(seed, 2),
                              .costly = roll_dice(seed, 5) == 0,
                              .latched = roll_dice(seed, 12) == 0,
                              .sampled_usec = NOW_USEC - 1 + roll_dice(seed, 2)};

    finding.status = finding.latched || roll_dice(seed, 3) == 0 ? STATUS_FAIL
                     : finding.measured == STATUS_FAIL          ? STATUS_WARN
                                                                : finding.measured;
    bitset_add(&finding.runners, roll_dice(seed, 2));
    return finding;
}

static void test_job_is_refused_for_a_fault_and_not_for_its_consequence(void **state) {
    _cleanup_free_ struct runner *runner = xcalloc(1, sizeof(*runner));
    struct finding fault = {
        .status = STATUS_FAIL, .measured = STATUS_FAIL, .may_pass = true, .sampled_usec = NOW_USEC};
    struct admission_query query = {runner, NOW_USEC, DURATION_AUTO, NOW_USEC + USEC_PER_MINUTE};
    const struct finding *cause = NULL;

    runner->is_present = true;
    bitset_add(&fault.runners, 0);

    struct finding items[] = {fault, fault};
    struct findings findings = {items, ELEMENTSOF(items)};
    items[0].is_consequence = items[0].ends_soon = true;
    assert_int_equal(admission_decide(&findings, &query, &cause), ADMISSION_REFUSE);
    assert_ptr_equal(cause, &items[1]);
    items[1].measured = STATUS_OK;
    assert_int_equal(admission_decide(&findings, &query, &cause), ADMISSION_WAIT);
}

static void test_admission_of_random_findings(void **state) {
    _cleanup_free_ struct runner *runner = xcalloc(1, sizeof(*runner));
    unsigned counts[ADMISSION_REFUSE + 1] = {0};
    uint64_t seed = 11;

    runner->is_present = true;
    for (unsigned round = 0; round < 20000; round++) {
        struct finding items[3] = {roll_finding(&seed), roll_finding(&seed), roll_finding(&seed)};
        struct findings findings = {items, ELEMENTSOF(items)};
        struct admission_query query = {runner, NOW_USEC, 30 * USEC_PER_SEC, NOW_USEC};
        const struct finding *cause = NULL;
        enum admission at_once = admission_decide(&findings, &query, &cause);
        bool has_own_fault = false, has_latch = false;

        FOR_EACH(finding, items, ELEMENTSOF(items)) {
            bool is_own = bitset_has(&finding->runners, 0);

            has_latch |= is_own && finding->latched;
            has_own_fault |= is_own && finding->measured == STATUS_FAIL &&
                             (finding->status == STATUS_FAIL || !finding->costly);
        }
        counts[at_once]++;
        assert_int_equal(at_once == ADMISSION_PASS, !has_own_fault && !has_latch);
        assert_true(!has_latch || at_once == ADMISSION_REFUSE);
        /* No job is refused at once for a neighbour's fault, one sample, or what can pass. */
        if (at_once == ADMISSION_REFUSE) {
            assert_true(bitset_has(&cause->runners, 0) && cause->status == STATUS_FAIL);
            assert_true(cause->latched ||
                        (!cause->may_pass && (cause->costly || cause->sampled_usec >= NOW_USEC)));
        }
        /* And none waits for ever. */
        query.now_usec += USEC_PER_MINUTE;
        assert_int_equal(admission_decide(&findings, &query, &cause),
                         at_once == ADMISSION_PASS ? ADMISSION_PASS : ADMISSION_REFUSE);
    }
    FOR_EACH(count, counts, ELEMENTSOF(counts))
        assert_true(*count > 1000);
}

static struct job_time at(uint64_t usec) {
    return (struct job_time){{usec, usec}, usec};
}

static void test_usual_job(void **state) {
    static const struct {
        enum job_event event;
        enum job_state state;
    } steps[] = {{JOB_ASKS_TO_START, JOB_WAITING}, {JOB_IS_ADMITTED, JOB_RUNNING},
                 {JOB_MAY_BE_ENDING, JOB_ENDING},  {JOB_IS_OVER, JOB_OVER},
                 {JOB_EXITS, JOB_EXITED},          {JOB_IS_TIDIED, JOB_TIDIED},
                 {JOB_IS_RECORDED, JOB_RECORDED}};
    struct job job = job_make((struct process_id){7, 1}, 1);

    for (size_t i = 0; i < ELEMENTSOF(steps); i++) {
        assert_true(job_advance(&job, steps[i].event, at(10 + i)));
        assert_int_equal(job.state, steps[i].state);
    }
    assert_int_equal(job.admitted_wall_usec, 11);
    assert_int_equal(job.over.ticks, 13);
    assert_int_equal(job.end_wall_usec, 14);
    assert_int_equal(job.tidied_wall_usec, 15);
}

static void test_job_under_random_events(void **state) {
    unsigned n_visits[JOB_STATE_COUNT] = {0};
    uint64_t seed = 12;

    for (unsigned round = 0; round < 5000; round++) {
        struct job job = job_make((struct process_id){7, 1}, 1);
        bool has_exited = false;
        unsigned n_records = 0;

        for (uint64_t usec = 2; usec < 40; usec++) {
            enum job_event event = (enum job_event)roll_dice(&seed, JOB_EVENT_COUNT);
            struct job before = job;
            bool has_changed = job_advance(&job, event, at(usec));

            has_exited |= event == JOB_EXITS;
            n_records += has_changed && job.state == JOB_RECORDED;
            n_visits[job.state]++;
            assert_int_equal(has_changed, job.state != before.state);
            assert_true(job.state >= before.state || event == JOB_STALLS);
            /* Only its worker's exit ends it, and only that or the runner's own hook frees it for
             * cleanup. */
            assert_int_equal(job_is_live(&job), !has_exited);
            assert_int_equal(job.end_ticks == UINT64_MAX, !has_exited);
            assert_true(!job_is_over(&job) || job_is_over(&before) || event == JOB_IS_OVER ||
                        event == JOB_EXITS);
            assert_int_equal(job.over.moment.wall_usec > 0, job_is_over(&job));
            /* What has been let in is not refused, and no call prolongs an ending. */
            assert_true(job.state != JOB_REFUSED || !job.admitted_wall_usec);
            assert_true(has_changed || !job_is_ending(&job) || job.state_usec == before.state_usec);
        }
        assert_true(n_records <= 1);
    }
    FOR_EACH(count, n_visits, JOB_STATE_COUNT)
        assert_true(*count > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_placement_in_every_situation),
        cmocka_unit_test(test_gpus_and_taint_follow_one_fault),
        cmocka_unit_test(test_held_gpu_taints_the_node_unless_it_is_withheld),
        cmocka_unit_test(test_taint_lets_a_pod_load_the_driver),
        cmocka_unit_test(test_only_a_hold_keeps_pods_away_in_observe_mode),
        cmocka_unit_test(test_job_is_refused_for_a_fault_and_not_for_its_consequence),
        cmocka_unit_test(test_admission_of_random_findings),
        cmocka_unit_test(test_usual_job),
        cmocka_unit_test(test_job_under_random_events),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
