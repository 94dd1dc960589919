#include "node/compute/results.h"

#include "common/alloc.h"
#include "common/fields.h"
#include "node/storage/state.h"

struct gpu_record *results_record(struct compute *compute, const char *address) {
    struct gpu_record *record = compute_find(compute, address);

    if (!record) {
        record = ARRAY_APPEND(compute->gpus, compute->n_gpus);
        COPY_STRING(record->address, address);
    }
    return record;
}

static void prove(struct compute *compute, uint64_t setup, enum test_kind kind) {
    if (compute_is_proven(compute, setup, kind))
        return;
    memmove(compute->proofs + 1, compute->proofs, (PROOFS_MAX - 1) * sizeof(compute->proofs[0]));
    compute->proofs[0] = (struct proof){.setup = setup, .kind = kind};
    compute->n_proofs = MIN(compute->n_proofs + 1, PROOFS_MAX);
}

static void take_pass(struct compute *compute, struct gpu_record *record,
                      const struct test_result *result) {
    prove(compute, result->setup, TEST_QUICK);
    prove(compute, result->setup, result->kind);
    if (record->n_failures > 0 && result->kind < record->failed_kind)
        return;
    if (record->n_failures == 1 && record->last.outcome == TEST_WRONG)
        record->fluke_wall_usec = record->last.began.wall_usec;
    record->n_failures = 0;
    record->last = *result;
}

void results_take(struct compute *compute, struct gpu_record *record,
                  const struct test_result *result) {
    compute->serial++;
    COPY_STRING(record->not_tested, result->outcome == TEST_NOT_TESTED ? result->detail : "");
    if (result->outcome == TEST_PASSED)
        take_pass(compute, record, result);
    if (!test_has_failed(result->outcome))
        return;

    bool is_new = record->n_failures++ == 0 && !record->is_sick;
    record->failed_kind = MAX(is_new ? TEST_QUICK : record->failed_kind, result_reach(result));
    record->last = *result;
}

void results_take_link(struct compute *compute, const char *reader, const char *peer,
                       const struct test_result *result) {
    size_t index = 0;

    compute->serial++;
    while (index < compute->n_links && !(streq(compute->links[index].reader, reader) &&
                                         streq(compute->links[index].peer, peer)))
        index++;
    if (result->outcome == TEST_PASSED) {
        prove(compute, result->setup, TEST_PEERS);
        if (index < compute->n_links)
            ARRAY_REMOVE(compute->links, compute->n_links, index);
        return;
    }

    struct link_record *link = index < compute->n_links
                                   ? &compute->links[index]
                                   : ARRAY_APPEND(compute->links, compute->n_links);
    COPY_STRING(link->reader, reader);
    COPY_STRING(link->peer, peer);
    link->last = *result;
    link->n_failures++;
}

void results_take_speeds(struct gpu_record *record, uint64_t setup,
                         const uint64_t speeds[static SPEED_COUNT]) {
    if (setup != record->speeds_setup) {
        memset(record->speeds, 0, sizeof(record->speeds));
        memset(record->best_speeds, 0, sizeof(record->best_speeds));
        record->speeds_setup = setup;
    }
    for (size_t i = 0; i < SPEED_COUNT; i++)
        if (speeds[i]) {
            record->best_speeds[i] = MAX(record->best_speeds[i], record->speeds[i]);
            record->speeds[i] = speeds[i];
        }
}

void results_forgive(struct compute *compute, const char *gpu) {
    FOR_EACH(record, compute->gpus, compute->n_gpus) {
        if (*gpu && !streq(record->address, gpu))
            continue;
        if (record->n_failures > 0) {
            record->last = (struct test_result){0};
            record->ended_usec = 0;
        }
        record->n_failures = 0;
        record->fluke_wall_usec = 0;
        record->is_sick = false;
        memset(record->best_speeds, 0, sizeof(record->best_speeds));
    }
    for (size_t i = compute->n_links; i-- > 0;)
        if (!*gpu || link_has_end(&compute->links[i], gpu))
            ARRAY_REMOVE(compute->links, compute->n_links, i);
    compute->serial++;
}

void results_done(struct compute *compute) {
    free(compute->gpus);
    free(compute->links);
}

static const struct field result_fields[] = {
    FIELD_ENUM(struct test_result, "outcome", outcome, test_outcome_names),
    FIELD_ENUM(struct test_result, "kind", kind, test_kind_names),
    FIELD_ENUM(struct test_result, "stage", stage, test_stage_names),
    FIELD(struct test_result, "partition", partition),
    FIELD(struct test_result, "detail", detail),
    FIELD_HEX(struct test_result, "setup", setup),
    FIELD(struct test_result, "began_usec", began.wall_usec),
    FIELD(struct test_result, "uptime_usec", began.usec, .flags = FIELD_THIS_BOOT),
    FIELD(struct test_result, "ticks", began_ticks, .flags = FIELD_THIS_BOOT),
    FIELD(struct test_result, "took_usec", took_usec),
    FIELD(struct test_result, "bytes", tested_bytes),
    {0},
};

/* The layout of a record's two arrays of speeds. */
struct speeds {
    uint64_t of[SPEED_COUNT];
};

static const struct field speed_fields[] = {
    FIELD(struct speeds, "memory", of[SPEED_MEMORY]),
    FIELD(struct speeds, "copy", of[SPEED_COPY]),
    FIELD(struct speeds, "peers", of[SPEED_PEERS]),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD(struct gpu_record, "address", address),
    FIELD_STRUCT(struct gpu_record, "last", last, result_fields),
    FIELD(struct gpu_record, "failures", n_failures),
    FIELD_ENUM(struct gpu_record, "failed_kind", failed_kind, test_kind_names),
    FIELD(struct gpu_record, "sick", is_sick),
    FIELD(struct gpu_record, "awaits_test", awaits_test),
    FIELD(struct gpu_record, "not_tested", not_tested),
    FIELD(struct gpu_record, "fluke_usec", fluke_wall_usec),
    FIELD_HEX(struct gpu_record, "speeds_setup", speeds_setup),
    FIELD_STRUCT(struct gpu_record, "speeds", speeds, speed_fields),
    FIELD_STRUCT(struct gpu_record, "best_speeds", best_speeds, speed_fields),
    {0},
};

static const struct field link_fields[] = {
    FIELD(struct link_record, "reader", reader),
    FIELD(struct link_record, "peer", peer),
    FIELD_STRUCT(struct link_record, "last", last, result_fields),
    FIELD(struct link_record, "failures", n_failures),
    {0},
};

static const struct field proof_fields[] = {
    FIELD_HEX(struct proof, "setup", setup),
    FIELD_ENUM(struct proof, "kind", kind, test_kind_names),
    {0},
};

static json_t *write_first_run(const struct field *field, const void *member) {
    const struct first_run *note = member;

    return note->is_set ? json_u64(note->began_ticks) : json_null();
}

static void read_first_run(const struct field *field, void *member, const json_t *value,
                           bool same_boot) {
    *(struct first_run *)member =
        (struct first_run){.is_set = json_is_integer(value),
                           .began_ticks = (uint64_t)MAX(json_integer_value(value), 0)};
}

static const struct field_type field_first_run = {.write = write_first_run, .read = read_first_run};

static const struct field compute_fields[] = {
    FIELD(struct compute, "armed", is_armed),
    FIELD(struct compute, "halted", is_halted),
    FIELD_AS(&field_first_run, struct compute, "first_run_ticks", first_run),
    FIELD_LIST(struct compute, "gpus", gpus, n_gpus, gpu_fields),
    FIELD_LIST(struct compute, "links", links, n_links, link_fields),
    FIELD_ARRAY(struct compute, "proofs", proofs, n_proofs, proof_fields),
    {0},
};

/* What must be known of a saved copy before it is loaded. */
struct stamp {
    unsigned version;
    char boot_id[BOOT_ID_SIZE];
    uint64_t serial;
};

static const struct field stamp_fields[] = {
    FIELD(struct stamp, "version", version),
    FIELD(struct stamp, "boot_id", boot_id),
    FIELD(struct stamp, "serial", serial),
    {0},
};

json_t *compute_save(const struct compute *compute) {
    struct stamp stamp = {.version = STATE_VERSION, .serial = compute->serial};

    boot_id_read(stamp.boot_id);
    json_t *saved = fields_write(stamp_fields, &stamp);
    fields_write_into(saved, compute_fields, compute);
    return saved;
}

/* Makes a count from a damaged file agree with its result. */
static unsigned mend_failures(unsigned n_failures, const struct test_result *last) {
    return test_has_failed(last->outcome) ? MAX(n_failures % 1000, 1) : 0;
}

static void complete_loaded(struct gpu_record *record) {
    record->n_failures = mend_failures(record->n_failures, &record->last);
    record->failed_kind = MIN(record->failed_kind, TEST_DEEP);
    record->ended_usec = record->last.began.usec;
    record->tried_setup = record->last.setup;
}

json_t *compute_take_gpu(struct compute *compute, const char *address) {
    struct gpu_record *record = compute_find(compute, address);
    json_t *taken = record ? fields_write(gpu_fields, record) : NULL;

    results_forgive(compute, address);
    if (record)
        ARRAY_REMOVE(compute->gpus, compute->n_gpus, record - compute->gpus);
    return taken;
}

void compute_put_gpu(struct compute *compute, const char *address, const json_t *taken) {
    struct gpu_record record = {0};

    if (!json_is_object(taken))
        return;
    fields_load(gpu_fields, &record, taken, false);
    COPY_STRING(record.address, address);
    complete_loaded(&record);
    *results_record(compute, address) = record;
    compute->serial++;
}

static void load(struct compute *compute, const json_t *saved, const struct stamp *stamp) {
    char boot_id[BOOT_ID_SIZE];

    boot_id_read(boot_id);
    bool same_boot = streq(stamp->boot_id, boot_id);

    compute->serial = stamp->serial;
    fields_load(compute_fields, compute, saved, same_boot);
    if (compute->first_run.is_set && !same_boot) {
        compute->first_run.is_set = false;
        compute->is_halted = true;
    }
    FOR_EACH(record, compute->gpus, compute->n_gpus)
        complete_loaded(record);
    for (size_t i = compute->n_links; i-- > 0;) {
        struct link_record *link = &compute->links[i];

        link->n_failures = mend_failures(link->n_failures, &link->last);
        if (link->n_failures == 0)
            ARRAY_REMOVE(compute->links, compute->n_links, i);
    }
}

void compute_load(struct compute *compute, const json_t *of_state, const char *state_folder) {
    _cleanup_free_ char *path = state_folder ? xasprintf("%s/" COMPUTE_FILE, state_folder) : NULL;
    _cleanup_json_ json_t *of_file = NULL;
    struct stamp file_stamp = {0}, state_stamp = {0};

    if (path)
        state_read(path, &of_file);
    fields_read(stamp_fields, &file_stamp, of_file);
    fields_read(stamp_fields, &state_stamp, of_state);
    if (file_stamp.serial > state_stamp.serial)
        load(compute, of_file, &file_stamp);
    else
        load(compute, of_state, &state_stamp);
}
