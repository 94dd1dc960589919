/* The saved form of the GPU test's records, which earlier releases have written too. */
#include "node/compute/results.h"

#include "node/storage/state.h"
#include "tests/unit/unit.h"

#define RESULT                                                                                    \
    "{'outcome': 'wrong', 'kind': 'deep', 'stage': 'memory', 'partition': 2, 'detail': 'a bit', " \
    "'setup': 'f00000000000000a', 'began_usec': 900, 'uptime_usec': 80, 'ticks': 7, "             \
    "'took_usec': 6, 'bytes': 5}"

static const char saved_text[] =
    "{'version': 1, 'serial': 9, 'armed': true, 'halted': false, 'first_run_ticks': 0, "
    "'gpus': [{'address': '0000:05:00.0', 'last': " RESULT ", 'failures': 2, "
    "'failed_kind': 'deep', 'sick': true, 'awaits_test': true, 'not_tested': 'no room', "
    "'fluke_usec': 4, 'speeds_setup': '000000000000000b', "
    "'speeds': {'memory': 1, 'copy': 2, 'peers': 3}, "
    "'best_speeds': {'memory': 4, 'copy': 5, 'peers': 6}}], "
    "'links': [{'reader': '0000:05:00.0', 'peer': '0000:26:00.0', 'last': " RESULT ", "
    "'failures': 1}], 'proofs': [{'setup': 'f00000000000000a', 'kind': 'quick'}]}";

static json_t *make_saved(const char *boot_id) {
    _cleanup_free_ char *text = xstrdup(saved_text);

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *saved = must(json_loads(text, 0, NULL));
    json_object_set_new(saved, "boot_id", json_string(boot_id));
    return saved;
}

static void test_records_are_saved_as_they_were_loaded(void **state) {
    char boot_id[BOOT_ID_SIZE];
    struct compute compute = {0};

    boot_id_read(boot_id);
    _cleanup_json_ json_t *saved = make_saved(boot_id);
    compute_load(&compute, saved, NULL);
    _cleanup_json_ json_t *again = compute_save(&compute);

    assert_true(json_equal(saved, again));
    assert_int_equal(compute.gpus[0].best_speeds[SPEED_COPY], 5);
    assert_true(result_is_proven(&compute, &compute.gpus[0].last));
    results_done(&compute);
}

static void test_a_reboot_keeps_failures_and_halts_a_first_run(void **state) {
    _cleanup_json_ json_t *saved = make_saved("an earlier boot");
    struct compute compute = {0};

    compute_load(&compute, saved, NULL);
    assert_true(compute.is_halted);
    assert_false(compute.first_run.is_set);
    assert_int_equal(compute.gpus[0].n_failures, 2);
    assert_int_equal(compute.gpus[0].last.began.wall_usec, 900);
    assert_int_equal(compute.gpus[0].last.began.usec, 0);
    assert_int_equal(compute.links[0].last.began_ticks, 0);
    results_done(&compute);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_records_are_saved_as_they_were_loaded),
        cmocka_unit_test(test_a_reboot_keeps_failures_and_halts_a_first_run),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
