/* The checks' memory of counters, against a plain model of it. */
#include "checks/ledger.h"

#include "tests/unit/unit.h"

static void restart(struct ledger *ledger, bool same_boot) {
    _cleanup_json_ json_t *saved = ledger_save(ledger);
    struct ledger fresh = {ledger->now, ledger->check};

    ledger_done(ledger);
    *ledger = fresh;
    ledger_load(ledger, saved, same_boot);
}

static void test_counters_through_clears_restarts_and_reboots(void **state) {
    struct ledger ledger = {{1, 1}, "gpu.ras"};
    _cleanup_free_ struct world *world = xcalloc(1, sizeof(*world));
    struct subject subject = subject_of_node(world);
    uint64_t seed = 15, counter = 0, unforgiven = 0, best = 0, best_ever = 0;

    world->ledger = &ledger;
    for (unsigned round = 0; round < 20000; round++) {
        unsigned event = roll_dice(&seed, 40), level = roll_dice(&seed, 1000);

        ledger.now.usec = ledger.now.wall_usec += USEC_PER_SEC;
        if (event < 10) {
            counter += event;
            unforgiven += event;
        } else if (event == 10) {
            ledger_clear(&ledger, roll_dice(&seed, 2) ? "gpu.ras" : NULL, "");
            unforgiven = best = best_ever = 0;
        } else if (event == 11) {
            ledger_clear(&ledger, "gpu.link", "");
        } else if (event == 12) {
            restart(&ledger, true);
        } else if (event == 13) {
            restart(&ledger, false);
            counter = unforgiven = best = 0;
        } else if (event == 14) {
            /* The driver is reloaded. */
            counter = unforgiven = 0;
        }
        best = MAX(best, level);
        best_ever = MAX(best_ever, level);
        assert_int_equal(ledger_since_cleared(&subject, "errors", counter), unforgiven);
        assert_int_equal(ledger_best(&subject, "lanes", level), best);
        assert_int_equal(ledger_best_ever(&subject, "sensors", level), best_ever);
    }
    ledger_done(&ledger);
}

static void test_rise_counts_only_within_its_window(void **state) {
    struct ledger ledger = {{USEC_PER_DAY, USEC_PER_DAY}, "gpu.link"};
    _cleanup_free_ struct world *world = xcalloc(1, sizeof(*world));
    struct subject subject = subject_of_node(world);

    world->ledger = &ledger;
    assert_int_equal(ledger_within(&subject, "replays", 500, USEC_PER_HOUR), 0);
    for (unsigned minute = 1; minute < 80; minute++) {
        ledger.now.usec += USEC_PER_MINUTE;
        uint64_t rise = ledger_within(&subject, "replays", 570, USEC_PER_HOUR);

        assert_true(minute < 55 ? rise == 70 : minute < 70 || rise == 0);
    }
    ledger_done(&ledger);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_counters_through_clears_restarts_and_reboots),
        cmocka_unit_test(test_rise_counts_only_within_its_window),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
