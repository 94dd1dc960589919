#include "model/compute.h"

#include "common/quantity.h"

struct gpu_record *compute_find(const struct compute *compute, const char *address) {
    FOR_EACH(record, compute->gpus, compute->n_gpus)
        if (streq(record->address, address))
            return record;
    return NULL;
}

bool compute_is_proven(const struct compute *compute, uint64_t setup, enum test_kind kind) {
    FOR_EACH(proof, compute->proofs, compute->n_proofs)
        if (proof->setup == setup && proof->kind == kind)
            return true;
    return false;
}

bool testing_holds_fit_gpu(const struct compute *compute) {
    FOR_EACH(record, compute->gpus, compute->n_gpus)
        if (record->awaits_test && record->fit_since_usec)
            return true;
    return false;
}

const char *const test_kind_names[TEST_KIND_COUNT] = {"quick", "deep", "peers"};
const char *const test_stage_names[STAGE_COUNT] = {"library", "start",  "load", "compute",
                                                   "pattern", "memory", "copy", "peers"};
const char *const test_outcome_names[TEST_OUTCOME_COUNT] = {
    "pending", "not tested", "passed", "wrong", "hung", "faulted", "reset", "refused", "crashed"};

const char *test_kind_name(enum test_kind kind) {
    return test_kind_names[kind];
}

const char *test_stage_name(enum test_stage stage) {
    return test_stage_names[stage];
}

const char *test_outcome_name(enum test_outcome outcome) {
    return test_outcome_names[outcome];
}

const char *test_speed_name(enum test_speed speed) {
    return (const char *const[SPEED_COUNT]){"memory", "copy", "peers"}[speed];
}

char *result_describe(const struct test_result *result, size_t n_partitions) {
    static const char *const failures[TEST_OUTCOME_COUNT] = {
        [TEST_WRONG] = "it gave wrong results", [TEST_HUNG] = "it hung",
        [TEST_FAULTED] = "it faulted",          [TEST_RESET] = "it was reset",
        [TEST_REFUSED] = "it refused work",     [TEST_CRASHED] = "ROCr crashed",
    };
    static const char *const activities[STAGE_COUNT] = {
        [STAGE_LIBRARY] = "while ROCr was loaded",
        [STAGE_START] = "while ROCr attached to it",
        [STAGE_LOAD] = "while the kernel was loaded",
        [STAGE_COMPUTE] = "while computing",
        [STAGE_PATTERN] = "in the memory pattern",
        [STAGE_MEMORY] = "in the deep test of its memory",
        [STAGE_COPY] = "in a copy engine",
        [STAGE_PEERS] = "in a peer's memory",
    };
    struct text text = {0};

    if (result_shows_computing(result)) {
        text_addf(&text, "it passed the %s test, with %s of its memory",
                  test_kind_name(result->kind), BYTES(result->tested_bytes));
    } else if (result->outcome == TEST_PASSED) {
        text_addf(&text, "it started ROCr and made a queue, but computed nothing");
    } else if (test_has_failed(result->outcome)) {
        text_addf(&text, "%s %s", failures[result->outcome], activities[result->stage]);
        if (n_partitions > 1 && result->stage >= STAGE_LOAD)
            text_addf(&text, ", on partition %u", result->partition);
    }
    if (*result->detail)
        text_join(&text, ": ", "%s", result->detail);
    return text_take(&text);
}
