#include "node/compute/results.h"

#include "common/alloc.h"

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
