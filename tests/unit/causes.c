/* The kernel's reports of the host, and the rules that make causes of them. */
#include "node/policy/causes.h"

#include "common/quantity.h"
#include "model/history-record.h"
#include "node/world/kernel-host.h"
#include "tests/unit/unit.h"

#define AT(seconds) ((1000000 + (uint64_t)(seconds)) * USEC_PER_SEC)

static void causes_done(struct causes *causes) {
    FOR_EACH(cause, causes->items, causes->count)
        free(cause->text);
    free(causes->items);
}
#define _cleanup_causes_ _cleanup_(causes_done)

static void test_process_cannot_forge_its_report_by_its_name(void **state) {
    struct oom_report report = {0};
    struct memory_kill kill;

    assert_false(oom_report_take(
        &report, "Out of memory[7]: segfault at 0 in a: Killed process 7 (a)", &kill));
    assert_false(oom_report_take(&report,
                                 "oom-kill:constraint=CONSTRAINT_NONE,global_oom,task_memcg=/a,"
                                 "task=,oom_memcg=/b,pid=7,uid=0",
                                 &kill));
    assert_true(oom_report_take(&report,
                                "Out of memory (oom_kill_allocating_task): Killed process 7 "
                                "() anon-rss:99) total-vm:9kB, anon-rss:4kB, file-rss:2kB, "
                                "shmem-rss:1kB, UID:0",
                                &kill));
    assert_true(kill.is_of_node);
    assert_string_equal(kill.name, ") anon-rss:99");
    assert_string_equal(kill.limit, "");
    assert_string_equal(kill.holders[0].cgroup, "/a");
    assert_int_equal(kill.holders[0].bytes, 7 * KIB);
}

static void test_long_table_keeps_its_largest_rows(void **state) {
    struct oom_report report = {0};
    struct memory_kill kill;

    for (int pid = 1; pid <= 1000; pid++) {
        char row[80];

        PRINT_STRING(row, "[%7d]  1000 %5d    99999 %8d 4096 0 0 a", pid, pid, pid);
        oom_report_take(&report, row, &kill);
    }
    assert_int_equal(report.n_tasks, OOM_TASKS_MAX);
    FOR_EACH(task, report.tasks, report.n_tasks)
        assert_in_range(task->pages, 1001 - OOM_TASKS_MAX, 1000);
}

static void test_kill_of_a_whole_cgroup_counts_once(void **state) {
    static const char line[] = "Memory cgroup out of memory: Killed process 9999999 (a) total-vm";
    static struct host_events events;
    struct oom_report report = {0};

    assert_true(host_events_take(&events, &report, line, (struct moment){.usec = AT(0)}));
    assert_false(host_events_take(&events, &report, line, (struct moment){.usec = AT(0) + 50}));
    assert_true(host_events_take(&events, &report, line, (struct moment){.usec = AT(5)}));
}

static void test_errors_of_real_disks_are_known(void **state) {
    static const char *const lines[][2] = {
        {"blk_update_request: I/O error, dev sda, sector 8", "sda"},
        {"critical medium error, dev nvme0n1, sector 8", "nvme0n1"},
        {"EXT4-fs error (device dm-0): ext4_lookup:1: inode #2", "dm-0"},
        {"XFS (md0): log I/O error -5", "md0"},
        {"XFS (md0): Ending clean mount", ""},
        {"I/O error, dev loop3, sector 0", ""},
        {"I/O error, dev sr0, sector 0", ""},
        {"I/O error, dev [12]: segfault at 0", ""},
        {"I/O error, dev  invoked oom-killer: order=0", ""},
        {"a[1]: I/O error, dev sda", ""},
    };

    for (size_t i = 0; i < ELEMENTSOF(lines); i++) {
        char device[32] = "";

        assert_int_equal(disk_error_parse(lines[i][0], device, sizeof(device)), !!*lines[i][1]);
        assert_string_equal(device, lines[i][1]);
    }
}

static void test_kill_is_blamed_on_who_held_the_memory(void **state) {
    enum {
        NOT_TOLD = -1
    };
    /* The node has 100 GiB. The first holder has the killed process. */
    static const struct {
        bool is_of_node;
        enum party limit, holders[2];
        uint64_t gib[2];
        int blame;
    } cases[] = {
        {true, PARTY_UNKNOWN, {PARTY_JOB, PARTY_OTHER_JOB}, {80, 10}, BLAME_JOB},
        {true, PARTY_UNKNOWN, {PARTY_JOB, PARTY_OTHER_JOB}, {10, 80}, BLAME_NODE},
        {true, PARTY_UNKNOWN, {PARTY_RUNNER, PARTY_UNKNOWN}, {10, 80}, BLAME_NODE},
        {true, PARTY_UNKNOWN, {PARTY_JOB, PARTY_OTHER_JOB}, {20, 5}, BLAME_EITHER},
        {true, PARTY_UNKNOWN, {PARTY_UNKNOWN, PARTY_JOB}, {80, 1}, BLAME_EITHER},
        {true, PARTY_UNKNOWN, {PARTY_OTHER_JOB, PARTY_JOB}, {80, 1}, NOT_TOLD},
        {false, PARTY_JOB, {PARTY_JOB, PARTY_JOB}, {1, 1}, BLAME_JOB},
        {false, PARTY_RUNNER, {PARTY_RUNNER, PARTY_JOB}, {4, 1}, BLAME_JOB},
        {false, PARTY_RUNNER, {PARTY_JOB, PARTY_OTHER_JOB}, {1, 4}, BLAME_NODE},
        {false, PARTY_UNKNOWN, {PARTY_JOB, PARTY_OTHER_JOB}, {2, 8}, BLAME_NODE},
        {false, PARTY_UNKNOWN, {PARTY_UNKNOWN, PARTY_UNKNOWN}, {2, 8}, NOT_TOLD},
    };

    FOR_EACH(each, cases, ELEMENTSOF(cases)) {
        _cleanup_causes_ struct causes causes = {0};
        struct memory_kill kill = {
            .name = "victim",
            .is_of_node = each->is_of_node,
            .holders = {{.bytes = each->gib[0] * GIB}, {.bytes = each->gib[1] * GIB}},
            .n_holders = 2};

        causes_judge_kill(&causes,
                          &(struct traced_kill){.kill = &kill,
                                                .limit = each->limit,
                                                .holders = {each->holders[0], each->holders[1]},
                                                .node_bytes = 100 * GIB});
        assert_int_equal(causes.count ? (int)causes.items->blame : NOT_TOLD, each->blame);
        FOR_EACH(cause, causes.items, causes.count)
            assert_int_equal(!!strstr(cause->text, "victim"), each->holders[0] >= PARTY_RUNNER);
    }
}

/* A job of six hours, in whose fourth hour tasks wait for CPU 71% of the time. */
static struct pressure_series starve(uint64_t n_other_jobs) {
    struct pressure_series series = {0};
    struct pressure_point point = {.n_other_jobs = n_other_jobs};

    for (int second = 0; second <= 6 * 3600; second += 10) {
        point.wall_usec = AT(second);
        if (second > 2 * 3600 + 3000 && second <= 4 * 3600 + 600)
            point.waited_usec[PRESSURE_CPU] += 7100 * USEC_PER_MSEC;
        pressure_series_add(&series, &point);
    }
    assert_int_equal(series.points[0].wall_usec, AT(0));
    assert_int_equal(series.points[series.count - 1].wall_usec, point.wall_usec);
    return series;
}

static void test_starvation_is_measured_over_the_failing_step(void **state) {
    struct period step = {.from_wall_usec = AT(3 * 3600), .until_wall_usec = AT(4 * 3600)};
    struct pressure_series crowded = starve(7), alone = starve(0);
    _cleanup_causes_ struct causes causes = {0};

    causes_judge_pressure(&causes, &crowded, (struct period){0});
    assert_int_equal(causes.count, 0);
    causes_judge_pressure(&causes, &crowded, step);
    causes_judge_pressure(&causes, &alone, step);
    assert_int_equal(causes.count, 2);
    assert_string_equal(causes.items[0].text,
                        "the node's tasks waited for CPU 71% of the time, beside 7 other jobs");
    assert_int_equal(causes.items[0].blame, BLAME_EITHER);
    assert_int_equal(causes.items[1].blame, BLAME_JOB);
}

static void
test_without_a_step_starvation_is_measured_over_a_job_that_is_long_enough(void **state) {
    for (uint64_t seconds = 5; seconds <= 20; seconds += 15) {
        _cleanup_causes_ struct causes causes = {0};
        struct pressure_series series = {0};

        pressure_series_add(&series, &(struct pressure_point){.wall_usec = AT(0)});
        pressure_series_add(
            &series, &(struct pressure_point){.wall_usec = AT(seconds),
                                              .waited_usec[PRESSURE_IO] = seconds * USEC_PER_SEC});
        causes_judge_pressure(&causes, &series, (struct period){0});
        assert_int_equal(causes.count, seconds == 20);
    }
}

static void add(struct causes *causes, enum cause_kind kind, enum blame blame, int second) {
    char text[] = "text";

    causes_add(causes, &(struct cause){.kind = kind,
                                       .blame = blame,
                                       .first_wall_usec = AT(second),
                                       .last_wall_usec = AT(second),
                                       .text = text});
}

static void test_failing_step_comes_first_and_waits_come_last(void **state) {
    struct period step = {.from_wall_usec = AT(100), .until_wall_usec = AT(200)};
    _cleanup_causes_ struct causes causes = {0};

    add(&causes, CAUSE_MEMORY_WAIT, BLAME_EITHER, 150);
    assert_int_equal(causes_explain(&causes, step).blame, BLAME_EITHER);
    assert_true(causes_explain(&causes, step).has_only_waits);

    add(&causes, CAUSE_LINK_DOWN, BLAME_NODE, 10);
    assert_false(causes_explain(&causes, step).has_only_waits);
    assert_int_equal(causes_explain(&causes, step).blame, BLAME_NODE);
    assert_false(causes_explain(&causes, step).is_of_step);

    add(&causes, CAUSE_MEMORY_KILL, BLAME_JOB, 199);
    assert_int_equal(causes_explain(&causes, step).blame, BLAME_JOB);
    assert_int_equal(causes_explain(&causes, step).count, 2);
    assert_int_equal(causes_explain(&causes, (struct period){0}).count, 3);
}

static void test_other_users_get_a_causes_kind_and_not_its_text(void **state) {
    _cleanup_record_ struct history_record record = {.type = RECORD_JOB};

    add(&record.job.causes, CAUSE_MEMORY_KILL, BLAME_JOB, 0);
    _cleanup_json_ json_t *object = history_record_to_json(&record);
    history_record_hide_names(&record, object);
    assert_int_equal(record.job.causes.items[0].kind, CAUSE_MEMORY_KILL);
    assert_null(record.job.causes.items[0].text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_other_users_get_a_causes_kind_and_not_its_text),
        cmocka_unit_test(test_process_cannot_forge_its_report_by_its_name),
        cmocka_unit_test(test_long_table_keeps_its_largest_rows),
        cmocka_unit_test(test_kill_of_a_whole_cgroup_counts_once),
        cmocka_unit_test(test_errors_of_real_disks_are_known),
        cmocka_unit_test(test_kill_is_blamed_on_who_held_the_memory),
        cmocka_unit_test(test_starvation_is_measured_over_the_failing_step),
        cmocka_unit_test(test_without_a_step_starvation_is_measured_over_a_job_that_is_long_enough),
        cmocka_unit_test(test_failing_step_comes_first_and_waits_come_last),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
