/* What the built-in GPU test has found. node/compute/ runs it and keeps this current. */
#pragma once

#include "common/clock.h"
#include "common/text.h"
#include "model/gpu-test.h"

struct test_result {
    enum test_outcome outcome;
    enum test_kind kind;
    enum test_stage stage;
    uint32_t partition;
    char detail[TEST_DETAIL_SIZE];
    uint64_t setup;      /* a digest of the helper, ROCr, the driver, the model and its mode */
    struct moment began; /* after a reboot only its wall time is left, and the ticks are 0 */
    uint64_t began_ticks, took_usec, tested_bytes;
};

struct gpu_record {
    char address[PCI_ADDRESS_SIZE];
    struct test_result last;    /* the latest pass or failure, of a quick or a deep test */
    unsigned n_failures;        /* in a row */
    enum test_kind failed_kind; /* the least that reaches what failed, and so can end the failure */
    bool is_sick;               /* its finding fails, so a further failure needs no proof */
    bool awaits_test;           /* it was kept from pods, and stays so until the deep test */
    char not_tested[TEST_DETAIL_SIZE]; /* why the latest attempt gave no result; or empty */
    uint64_t fluke_wall_usec;          /* when it lately gave a wrong result, and then passed */
    /* Of its latest deep test, and the best of the earlier ones, with one setup. */
    uint64_t speeds_setup, speeds[SPEED_COUNT], best_speeds[SPEED_COUNT];

    /* The rest is not saved. */
    uint64_t stuck_since_usec;
    uint64_t stalled_usec; /* in all, of runs that jobs have ended since the last result */
    /* Of the latest attempts that were not cut short. */
    uint64_t began_usec[TEST_KIND_COUNT], ended_usec, tried_setup;
    bool had_job;            /* and has not been tested since */
    uint64_t owed_usec;      /* a runner's return needs a deep test that begins after this */
    uint64_t fit_since_usec; /* since when it awaits only that; else 0 */
    bool is_overdue;         /* and the runner has returned without */
    const char *waiting;     /* why a test that is due does not begin; or NULL */
};

/* One GPU has failed to write and read another's memory. */
struct link_record {
    char reader[PCI_ADDRESS_SIZE], peer[PCI_ADDRESS_SIZE];
    struct test_result last;
    unsigned n_failures;
};

#define PROOFS_MAX 32

struct compute {
    struct gpu_record *gpus;
    struct link_record *links;
    size_t n_gpus, n_links;
    /* The setups with which some GPU has passed, the newest first. */
    struct proof {
        uint64_t setup;
        enum test_kind kind;
    } proofs[PROOFS_MAX];
    bool is_armed;  /* an operator's test has passed */
    bool is_halted; /* a reset or a reboot has interrupted a first run */
    /* A run with a setup that has never passed. It is saved before it begins. */
    struct first_run {
        bool is_set;
        uint64_t began_ticks;
    } first_run;
    uint64_t serial; /* counts the changes in what is saved */
};

/* NULL if it has none. */
struct gpu_record *compute_find(const struct compute *compute, const char *address);
/* Whether a GPU has passed such a test with that setup, so that the test itself is not in doubt. */
bool compute_is_proven(const struct compute *compute, uint64_t setup, enum test_kind kind);

/* Whether a GPU is kept from pods only until its deep test. */
bool testing_holds_fit_gpu(const struct compute *compute);

/* The least test that goes as far as this one came. */
static inline enum test_kind result_reach(const struct test_result *result) {
    return result->stage == STAGE_PEERS    ? TEST_PEERS
           : result->stage >= STAGE_MEMORY ? TEST_DEEP
                                           : TEST_QUICK;
}

/* The deep test of memory runs the same code as the quick one's pattern. */
static inline bool result_is_proven(const struct compute *compute,
                                    const struct test_result *result) {
    bool is_bad_memory = result->outcome == TEST_WRONG && result->stage == STAGE_MEMORY;

    return compute_is_proven(compute, result->setup,
                             is_bad_memory ? TEST_QUICK : result_reach(result));
}

/* A run for the peers loads its kernel before it touches any of them. */
static inline bool result_is_of_gpu_alone(const struct test_result *result) {
    return result->kind != TEST_PEERS ||
           (test_has_failed(result->outcome) && result->stage == STAGE_LOAD);
}

/* A failure is tried once more, in a new process and with a new seed. A hang is not, since ending
 * it may cost a reset. */
static inline bool result_needs_repeat(const struct test_result *result, unsigned n_failures) {
    return n_failures == 1 && result->outcome != TEST_HUNG;
}

static inline bool link_has_end(const struct link_record *link, const char *address) {
    return streq(link->reader, address) || streq(link->peer, address);
}

const char *test_kind_name(enum test_kind kind);
const char *test_stage_name(enum test_stage stage);
const char *test_outcome_name(enum test_outcome outcome);
const char *test_speed_name(enum test_speed speed);
/* Such as "it hung while computing". */
char *result_describe(const struct test_result *result, size_t n_partitions);
