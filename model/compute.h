/* What the built-in GPU test has found, as plain data, so that the pure check gpu.compute can judge
 * it. node/compute/ runs the test and keeps these records current. */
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
    enum test_kind failed_kind; /* the smallest test whose pass can end the failure */
    bool is_sick;               /* the GPU's finding fails, so a further failure needs no proof */
    bool awaits_test;           /* the GPU stays withheld from pods until its deep test */
    char not_tested[TEST_DETAIL_SIZE]; /* why the latest attempt gave no result; or empty */
    uint64_t fluke_wall_usec; /* when the GPU last gave a wrong result that did not recur */
    /* The speeds of the latest deep test, and the best of the earlier ones with the same setup. */
    uint64_t speeds_setup, speeds[SPEED_COUNT], best_speeds[SPEED_COUNT];

    /* The members below are not saved. */
    uint64_t stuck_since_usec;
    uint64_t stalled_usec; /* how long cancelled runs have stalled since the last result */
    /* The times and the setup of the latest attempts that were not cancelled. */
    uint64_t began_usec[TEST_KIND_COUNT], ended_usec, tried_setup;
    bool had_job;            /* a job has run since the last test */
    uint64_t owed_usec;      /* a return to service needs a deep test that begins after this */
    uint64_t fit_since_usec; /* since when only that test is lacking; else 0 */
    bool is_overdue;         /* the return has gone ahead without that test */
    const char *waiting;     /* why a test that is due does not begin; or NULL */
};

/* A failure of `reader` to write and read the memory of `peer`. */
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
    size_t n_proofs;
    bool is_armed;  /* an operator's test has passed */
    bool is_halted; /* a reset or a reboot has interrupted a first run */
    /* The note of a run whose setup has never passed, which is saved before the run begins. */
    struct first_run {
        bool is_set;
        uint64_t began_ticks;
    } first_run;
    uint64_t serial; /* counts the changes in what is saved */
};

/* Returns NULL if the GPU has no record. */
struct gpu_record *compute_find(const struct compute *compute, const char *address);
/* Whether a GPU has passed such a test with that setup, so that the test itself is not in doubt. */
bool compute_is_proven(const struct compute *compute, uint64_t setup, enum test_kind kind);

/* Whether a GPU is kept from pods only until its deep test. */
bool testing_holds_fit_gpu(const struct compute *compute);

/* Returns the smallest test that includes the stage which this result reached. */
static inline enum test_kind result_reach(const struct test_result *result) {
    if (result->stage == STAGE_PEERS)
        return TEST_PEERS;
    return result->stage >= STAGE_MEMORY ? TEST_DEEP : TEST_QUICK;
}

/* Returns whether some GPU has passed what this result failed. The deep test of memory runs the
 * same code as the quick test's pattern, so a quick pass proves it. */
static inline bool result_is_proven(const struct compute *compute,
                                    const struct test_result *result) {
    bool is_bad_memory = result->outcome == TEST_WRONG && result->stage == STAGE_MEMORY;

    return compute_is_proven(compute, result->setup,
                             is_bad_memory ? TEST_QUICK : result_reach(result));
}

/* Returns whether the GPU ran our kernel and got it right. A GPU for which we have no code passes
 * by making a queue, which tests no memory and does not show that a hang is over. */
static inline bool result_shows_computing(const struct test_result *result) {
    return result->outcome == TEST_PASSED && result->stage > STAGE_LOAD;
}

/* A run for the peers loads its kernel before it touches any peer, so a failure in that stage is
 * the GPU's own. */
static inline bool result_is_of_gpu_alone(const struct test_result *result) {
    return result->kind != TEST_PEERS ||
           (test_has_failed(result->outcome) && result->stage == STAGE_LOAD);
}

/* A failure is tried once more, in a new process and with a new seed. A hang is not, since ending a
 * hung queue may cost a reset. */
static inline bool result_needs_repeat(const struct test_result *result, unsigned n_failures) {
    return n_failures == 1 && result->outcome != TEST_HUNG;
}

static inline bool link_has_end(const struct link_record *link, const char *address) {
    return streq(link->reader, address) || streq(link->peer, address);
}

extern const char *const test_kind_names[TEST_KIND_COUNT];
extern const char *const test_stage_names[STAGE_COUNT];
extern const char *const test_outcome_names[TEST_OUTCOME_COUNT];

const char *test_kind_name(enum test_kind kind);
const char *test_stage_name(enum test_stage stage);
const char *test_outcome_name(enum test_outcome outcome);
const char *test_speed_name(enum test_speed speed);
/* Returns a clause such as "it hung while computing". */
char *result_describe(const struct test_result *result, size_t n_partitions);
