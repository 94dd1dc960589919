/* Policy, placement and the service's plan together, on simulated time. */
#include "node/policy/policy.h"

#include "daemon/service/plan.h"
#include "node/policy/placement.h"
#include "node/policy/policy-state.h"
#include "node/policy/verdict.h"
#include "tests/unit/unit.h"

#define INTERVAL_USEC (10 * USEC_PER_SEC)

/* One runner with one check, sampled on the interval and whenever policy asks. */
struct bench {
    struct runner runner;
    struct world world;
    struct runner *runners[1];
    struct policy policy;

    struct standing standing;
    struct moment now;
    enum status truth;
    bool latches;

    enum status status;
    bool latched;
    uint64_t next_usec;
};

static int set_up(void **state) {
    struct bench *bench = *state = xcalloc(1, sizeof(struct bench));

    settings_init(&bench->runner.settings);
    bench->runner.settings.runner.enrolled = true;
    COPY_STRING(bench->runner.name, "a");
    bench->runners[0] = &bench->runner;
    bench->world.all_runners = bench->runners;
    bench->world.n_all_runners = 1;
    bench->next_usec = USEC_PER_SEC;
    bench->truth = STATUS_OK;
    return 0;
}

static int tear_down(void **state) {
    policy_done(&((struct bench *)*state)->policy);
    free(((struct bench *)*state)->runner.jobs);
    free(*state);
    return 0;
}

static void sample(struct bench *bench) {
    _cleanup_(findings_done) struct findings findings = {0};
    struct finding *finding = findings_add(&findings, bench->truth, "node", "cause");

    bench->now = (struct moment){bench->next_usec, bench->next_usec + 1000 * USEC_PER_DAY};
    COPY_STRING(finding->check, "gpu.driver");
    finding->required = true;
    finding->measured = bench->truth;
    finding->sampled_usec = bench->now.usec;
    finding->latch_after_usec = bench->latches ? 0 : USEC_NEVER;
    finding->points_at_hardware = true;
    policy_apply(&bench->policy, &bench->runner.settings, &findings, bench->now, false);
    standing_update(&bench->standing, &findings, bench->now);

    assert_int_equal(findings.count, 1);
    assert_true(findings.items[0].recheck_usec > bench->now.usec);
    bench->status = findings.items[0].status;
    bench->latched = findings.items[0].latched;
    bench->next_usec = MIN(findings.items[0].recheck_usec, bench->now.usec + INTERVAL_USEC);
}

static struct placement place(const struct bench *bench) {
    return placement_decide(&(struct placement_query){
        &bench->standing, &bench->runner.hold, &bench->world.hold, &bench->runner.settings,
        .is_enrolled = true, .is_known = true, .now_usec = bench->now.usec});
}

/* Returns how long it took from the first sample, or USEC_NEVER if a day was not enough. */
static uint64_t run_until(struct bench *bench, enum status truth, enum side wanted) {
    uint64_t start_usec = bench->next_usec;

    for (bench->truth = truth; bench->next_usec < start_usec + USEC_PER_DAY;) {
        sample(bench);
        if (place(bench).side == wanted)
            return bench->now.usec - start_usec;
    }
    return USEC_NEVER;
}

static void restart(struct bench *bench, bool reboot) {
    _cleanup_json_ json_t *saved = policy_save(&bench->policy, &bench->world);

    policy_done(&bench->policy);
    bench->runner.hold = bench->world.hold = (struct hold){0};
    policy_load(&bench->policy, &bench->world, saved);
    bench->standing = (struct standing){0};
    if (reboot)
        policy_note_reboot(&bench->policy);
}

static void test_one_bad_sample_withdraws_nothing(void **state) {
    struct bench *bench = *state;

    bench->latches = true;
    assert_int_equal(run_until(bench, STATUS_FAIL, SIDE_AS_IS), 0);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), 0);
    assert_int_equal(bench->policy.n_tracks, 1);
    assert_int_equal(run_until(bench, STATUS_WARN, SIDE_OUT), USEC_NEVER);
    assert_int_equal(bench->policy.n_tracks, 0);
}

static void test_flapping_backs_off_to_a_limit_and_is_forgiven(void **state) {
    static const unsigned seconds_out[] = {2, 2, 22, 42, 82, 162, 322, 642, 1282, 1802, 1802};
    struct bench *bench = *state;

    FOR_EACH(seconds, seconds_out, ELEMENTSOF(seconds_out)) {
        assert_int_equal(run_until(bench, STATUS_FAIL, SIDE_OUT), 250 * USEC_PER_MSEC);
        assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), *seconds * USEC_PER_SEC);
    }
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_OUT), USEC_NEVER);
    run_until(bench, STATUS_FAIL, SIDE_OUT);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), 2 * USEC_PER_SEC);
}

static void test_unknown_withdraws_only_when_it_lasts_and_ends_no_fault(void **state) {
    struct bench *bench = *state;

    assert_int_equal(run_until(bench, STATUS_UNKNOWN, SIDE_OUT), 5 * USEC_PER_MINUTE);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), 0);
    bench->runner.settings.daemon.on_unknown = ON_UNKNOWN_IGNORE;
    assert_int_equal(run_until(bench, STATUS_UNKNOWN, SIDE_OUT), USEC_NEVER);
    run_until(bench, STATUS_FAIL, SIDE_OUT);
    assert_int_equal(run_until(bench, STATUS_UNKNOWN, SIDE_IN), USEC_NEVER);
}

static void test_fault_outlives_a_restart_until_it_is_measured(void **state) {
    struct bench *bench = *state;

    run_until(bench, STATUS_FAIL, SIDE_OUT);
    restart(bench, false);
    assert_int_equal(run_until(bench, STATUS_UNKNOWN, SIDE_OUT), 0);
    assert_int_equal(run_until(bench, STATUS_FAIL, SIDE_OUT), 0);
    restart(bench, false);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), 0);
}

static void test_life_of_a_latch(void **state) {
    struct bench *bench = *state;

    bench->latches = true;
    run_until(bench, STATUS_FAIL, SIDE_OUT);
    restart(bench, false);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), USEC_NEVER);

    /* A reboot is no proof of health, and neither is a probe that did not run. */
    restart(bench, true);
    assert_int_equal(run_until(bench, STATUS_SKIP, SIDE_IN), USEC_NEVER);
    assert_int_equal(run_until(bench, STATUS_FAIL, SIDE_IN), USEC_NEVER);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), USEC_NEVER);
    restart(bench, true);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), 2 * USEC_PER_SEC);

    restart(bench, false);
    run_until(bench, STATUS_FAIL, SIDE_OUT);
    restart(bench, true);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), USEC_NEVER);
    assert_int_equal(policy_clear(&bench->policy, NULL, ""), 1);
    assert_int_equal(run_until(bench, STATUS_OK, SIDE_IN), 0);
}

/* What the property test knows for itself. */
struct model {
    uint64_t seed;
    bool held, must_stay_latched, stopped_by_us;
    unsigned n_bad_in_a_row, n_starts, n_stops, n_latches;
    struct receipt receipt;
};

static unsigned roll(struct model *model, unsigned sides) {
    return roll_dice(&model->seed, sides);
}

static void disturb(struct bench *bench, struct model *model) {
    struct runner *runner = &bench->runner;
    unsigned event = roll(model, 400);

    if (event < 20) {
        bench->truth = (enum status)roll(model, STATUS_FAIL + 1);
        bench->latches = roll(model, 8) == 0;
    } else if (event < 22 && (model->held = !model->held && roll(model, 3) == 0)) {
        (roll(model, 2) ? &runner->hold : &bench->world.hold)->is_set = true;
    } else if (event < 22) {
        runner->hold.is_set = bench->world.hold.is_set = false;
    } else if (event < 24) {
        policy_clear(&bench->policy, NULL, "");
        model->must_stay_latched = false;
    } else if (event < 27) {
        restart(bench, event == 24);
        model->must_stay_latched &= event != 24;
    } else if (event < 29) {
        runner->settings.daemon.mode = roll(model, 4) == 0 ? MODE_OBSERVE : MODE_ENFORCE;
    } else if (event < 32 && !model->stopped_by_us) {
        /* The operator stops or starts the runner. */
        runner->listener = (struct process_id){runner->listener.pid ? 0 : 1, bench->now.usec};
        runner->n_jobs = 0;
    } else if (event < 80 && runner->listener.pid) {
        runner->n_jobs = roll(model, 2);
    }
}

static void orchestrate(struct bench *bench, struct model *model) {
    struct runner *runner = &bench->runner;
    struct desired desired = {runner, runner->listener.pid ? SERVICE_RUNNING : SERVICE_STOPPED,
                              .side = place(bench).side, .now_usec = bench->now.usec};
    enum action action = plan_action(&desired, &model->receipt);
    bool enforced = runner->settings.daemon.mode == MODE_ENFORCE || model->held;

    if (action != ACTION_NONE)
        plan_note_intent(action, &desired, &model->receipt);
    if (action == ACTION_WITHDRAW) {
        assert_true(enforced && !runner_live_job(runner));
        assert_true(model->held || bench->status >= STATUS_UNKNOWN);
        runner->listener.pid = 0;
        model->stopped_by_us = true;
        model->n_stops++;
    } else if (action == ACTION_RESTORE) {
        assert_true(model->stopped_by_us);
        assert_true(!enforced || (!model->held && bench->truth <= STATUS_WARN && !bench->latched));
        runner->listener = (struct process_id){1, bench->now.usec + 1};
        model->stopped_by_us = false;
        model->n_starts++;
        plan_action(&desired, &model->receipt);
    }
    if (enforced && (model->held || bench->status == STATUS_FAIL) && !runner_live_job(runner))
        assert_int_equal(runner->listener.pid, 0);
    assert_false(!enforced && model->stopped_by_us);
}

static void test_properties_over_weeks_of_random_events(void **state) {
    struct bench *bench = *state;
    struct model model = {.seed = 20260101};

    runner_add_job(&bench->runner, (struct job){JOB_RUNNING});
    bench->runner.n_jobs = 0;
    COPY_STRING(bench->runner.unit.name, "runner.service");
    variables_set(&bench->runner.variables, HOOK_COMPLETED_VARIABLE, "/job-completed.sh");
    while (bench->now.usec < 30 * USEC_PER_DAY) {
        enum status before = bench->status;

        disturb(bench, &model);
        sample(bench);
        model.n_bad_in_a_row = bench->truth == STATUS_FAIL ? model.n_bad_in_a_row + 1 : 0;

        /* No probe sets or lifts a hold. No fault rests on one sample. No latch ends unasked. */
        assert_int_equal(place(bench).hold != NULL, model.held);
        assert_true(bench->status != STATUS_FAIL || before == STATUS_FAIL ||
                    model.n_bad_in_a_row >= 2);
        assert_true(bench->latched || !model.must_stay_latched);
        if (bench->latched && bench->policy.tracks[0].latch != LATCH_REBOOTED) {
            model.n_latches += !model.must_stay_latched;
            model.must_stay_latched = true;
        }
        orchestrate(bench, &model);
    }
    assert_true(model.n_starts > 100 && model.n_stops > 100 && model.n_latches > 20);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_one_bad_sample_withdraws_nothing),
        TEST(test_flapping_backs_off_to_a_limit_and_is_forgiven),
        TEST(test_unknown_withdraws_only_when_it_lasts_and_ends_no_fault),
        TEST(test_fault_outlives_a_restart_until_it_is_measured),
        TEST(test_life_of_a_latch),
        TEST(test_properties_over_weeks_of_random_events),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
