#include "node/compute/saved.h"

#include <inttypes.h>

#include "common/alloc.h"
#include "node/compute/results.h"
#include "node/storage/state.h"

#define FIND_BY_NAME(name_of, count, name)                \
    ({                                                    \
        unsigned found = (count)-1;                       \
        while (found > 0 && !streq(name_of(found), name)) \
            found--;                                      \
        found;                                            \
    })

/* As text, since jansson has no integers above INT64_MAX. */
static json_t *save_digest(uint64_t digest) {
    return json_textf("%016" PRIx64, digest);
}

static uint64_t load_digest(const json_t *saved, const char *key) {
    uint64_t digest = 0;

    parse_u64(json_get_string(saved, key), 16, &digest);
    return digest;
}

static enum test_kind load_kind(const json_t *saved, const char *key) {
    return FIND_BY_NAME(test_kind_name, TEST_KIND_COUNT, json_get_string(saved, key));
}

static json_t *save_result(const struct test_result *result) {
    return json_pack(
        "{ss ss ss so so so so so so so so}", "outcome", test_outcome_name(result->outcome), "kind",
        test_kind_name(result->kind), "stage", test_stage_name(result->stage), "partition",
        json_u64(result->partition), "detail", json_text(result->detail), "setup",
        save_digest(result->setup), "began_usec", json_u64(result->began.wall_usec), "uptime_usec",
        json_u64(result->began.usec), "ticks", json_u64(result->began_ticks), "took_usec",
        json_u64(result->took_usec), "bytes", json_u64(result->tested_bytes));
}

static struct test_result load_result(const json_t *saved, bool same_boot) {
    struct test_result result = {
        FIND_BY_NAME(test_outcome_name, TEST_OUTCOME_COUNT, json_get_string(saved, "outcome")),
        load_kind(saved, "kind"),
        FIND_BY_NAME(test_stage_name, STAGE_COUNT, json_get_string(saved, "stage")),
        (uint32_t)json_get_u64(saved, "partition"),
        .setup = load_digest(saved, "setup"),
        .began = {same_boot ? json_get_u64(saved, "uptime_usec") : 0,
                  json_get_u64(saved, "began_usec")},
        .began_ticks = same_boot ? json_get_u64(saved, "ticks") : 0,
        .took_usec = json_get_u64(saved, "took_usec"),
        .tested_bytes = json_get_u64(saved, "bytes"),
    };

    COPY_STRING(result.detail, json_get_string(saved, "detail"));
    return result;
}

static json_t *save_speeds(const uint64_t *speeds) {
    json_t *saved = json_object();

    for (enum test_speed speed = 0; speed < SPEED_COUNT; speed++)
        json_object_set_new(saved, test_speed_name(speed), json_u64(speeds[speed]));
    return saved;
}

static json_t *save_gpu(const struct gpu_record *record) {
    return json_pack("{ss so so ss sb sb so so so so so}", "address", record->address, "last",
                     save_result(&record->last), "failures", json_u64(record->n_failures),
                     "failed_kind", test_kind_name(record->failed_kind), "sick", record->is_sick,
                     "awaits_test", record->awaits_test, "not_tested",
                     json_text(record->not_tested), "fluke_usec", json_u64(record->fluke_wall_usec),
                     "speeds_setup", save_digest(record->speeds_setup), "speeds",
                     save_speeds(record->speeds), "best_speeds", save_speeds(record->best_speeds));
}

static unsigned load_failures(const json_t *saved, const struct test_result *last) {
    return test_has_failed(last->outcome) ? (unsigned)MAX(json_get_u64(saved, "failures") % 1000, 1)
                                          : 0;
}

static void load_gpu(struct compute *compute, const json_t *saved, bool same_boot) {
    struct gpu_record *record = results_record(compute, json_get_string(saved, "address"));

    record->last = load_result(json_object_get(saved, "last"), same_boot);
    record->n_failures = load_failures(saved, &record->last);
    record->failed_kind = MIN(load_kind(saved, "failed_kind"), TEST_DEEP);
    record->is_sick = json_get_bool(saved, "sick");
    record->awaits_test = json_get_bool(saved, "awaits_test");
    COPY_STRING(record->not_tested, json_get_string(saved, "not_tested"));
    record->fluke_wall_usec = json_get_u64(saved, "fluke_usec");
    record->speeds_setup = load_digest(saved, "speeds_setup");
    for (enum test_speed speed = 0; speed < SPEED_COUNT; speed++) {
        const char *name = test_speed_name(speed);

        record->speeds[speed] = json_get_u64(json_object_get(saved, "speeds"), name);
        record->best_speeds[speed] = json_get_u64(json_object_get(saved, "best_speeds"), name);
    }
    record->ended_usec = record->last.began.usec;
    record->tried_setup = record->last.setup;
}

static void load_link(struct compute *compute, const json_t *saved, bool same_boot) {
    struct link_record link = {.last = load_result(json_object_get(saved, "last"), same_boot)};

    COPY_STRING(link.reader, json_get_string(saved, "reader"));
    COPY_STRING(link.peer, json_get_string(saved, "peer"));
    link.n_failures = load_failures(saved, &link.last);
    if (link.n_failures > 0)
        *ARRAY_APPEND(compute->links, compute->n_links) = link;
}

json_t *compute_save(const struct compute *compute) {
    json_t *gpus = json_array(), *links = json_array(), *proofs = json_array();
    char boot_id[BOOT_ID_SIZE];

    FOR_EACH(record, compute->gpus, compute->n_gpus)
        json_array_append_new(gpus, save_gpu(record));
    FOR_EACH(link, compute->links, compute->n_links)
        json_array_append_new(links, json_pack("{ss ss so so}", "reader", link->reader, "peer",
                                               link->peer, "last", save_result(&link->last),
                                               "failures", json_u64(link->n_failures)));
    FOR_EACH(proof, compute->proofs, PROOFS_MAX)
        if (proof->setup)
            json_array_append_new(proofs, json_pack("{so ss}", "setup", save_digest(proof->setup),
                                                    "kind", test_kind_name(proof->kind)));
    boot_id_read(boot_id);
    return must(json_pack("{si ss so sb sb so so so so}", "version", STATE_VERSION, "boot_id",
                          boot_id, "serial", json_u64(compute->serial), "armed", compute->is_armed,
                          "halted", compute->is_halted, "first_run_ticks",
                          compute->first_run.is_set ? json_u64(compute->first_run.began_ticks)
                                                    : json_null(),
                          "gpus", gpus, "links", links, "proofs", proofs));
}

static void load(struct compute *compute, const json_t *saved) {
    char boot_id[BOOT_ID_SIZE];
    const json_t *item;
    size_t i;

    boot_id_read(boot_id);
    bool same_boot = streq(json_get_string(saved, "boot_id"), boot_id),
         was_in_first_run = json_is_integer(json_object_get(saved, "first_run_ticks"));

    compute->serial = json_get_u64(saved, "serial");
    compute->is_armed = json_get_bool(saved, "armed");
    compute->is_halted = json_get_bool(saved, "halted") || (was_in_first_run && !same_boot);
    compute->first_run =
        (struct first_run){was_in_first_run && same_boot, json_get_u64(saved, "first_run_ticks")};
    json_array_foreach(json_object_get(saved, "gpus"), i, item)
        load_gpu(compute, item, same_boot);
    json_array_foreach(json_object_get(saved, "links"), i, item)
        load_link(compute, item, same_boot);
    json_array_foreach(json_object_get(saved, "proofs"), i, item)
        if (i < PROOFS_MAX)
            compute->proofs[i] =
                (struct proof){load_digest(item, "setup"), load_kind(item, "kind")};
}

void compute_load(struct compute *compute, const json_t *of_state, const char *state_folder) {
    _cleanup_free_ char *path = state_folder ? xasprintf("%s/" COMPUTE_FILE, state_folder) : NULL;
    _cleanup_json_ json_t *of_file = NULL;

    if (path)
        state_read(path, &of_file);
    load(compute,
         json_get_u64(of_file, "serial") > json_get_u64(of_state, "serial") ? of_file : of_state);
}
