/* What runner-health-gpu-test is told, and what it answers. Its standard input is a memory file
 * with one struct test_exchange, which it keeps current. So its parent knows how far it had come,
 * however it ends. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "model/gpu.h"

#define GPU_TEST_PROGRAM "runner-health-gpu-test"
#define ROCR_LIBRARY "libhsa-runtime64.so.1"
/* Raise the version with any change of layout here. During an upgrade, an old daemon may start the
 * new helper. */
#define TEST_EXCHANGE_VERSION 1

enum test_kind {
    TEST_QUICK,
    TEST_DEEP,  /* the quick test, then most of the free memory and the copy engines */
    TEST_PEERS, /* the second half of a deep test, in other GPUs' memory */
    TEST_KIND_COUNT,
};

enum test_stage {
    STAGE_LIBRARY,
    STAGE_START,
    STAGE_LOAD,
    STAGE_COMPUTE,
    STAGE_PATTERN,
    STAGE_MEMORY,
    STAGE_COPY,
    STAGE_PEERS,
    STAGE_COUNT,
};

enum test_outcome {
    TEST_PENDING,
    TEST_NOT_TESTED,
    TEST_PASSED,
    /* The outcomes below are failures. */
    TEST_WRONG,
    TEST_HUNG,
    TEST_FAULTED,
    TEST_RESET,
    TEST_REFUSED,
    TEST_CRASHED,
    TEST_OUTCOME_COUNT,
};

enum test_speed {
    SPEED_MEMORY,
    SPEED_COPY,
    SPEED_PEERS,
    SPEED_COUNT
};

#define TEST_DETAIL_SIZE 400

struct test_target {
    uint32_t gpu_id, render_minor;
};

struct test_request {
    uint32_t kind;
    char arch[16];
    char library[1024];
    bool trusts_group_root;      /* true if no runner is in that group */
    uint64_t memory_limit_bytes; /* for each partition */
    uint32_t n_partitions, n_peers;
    struct test_target partitions[PARTITIONS_MAX], peers[GPUS_MAX];
};

struct test_answer {
    uint64_t step_usec; /* when the latest step began, on the monotonic clock */
    uint32_t stage, partition, peer;
    uint32_t outcome;
    char detail[TEST_DETAIL_SIZE];
    uint64_t tested_bytes;
    uint64_t speeds[SPEED_COUNT];      /* in MB/s, of the slowest partition or peer; else 0 */
    uint64_t right_peers, wrong_peers; /* masks of the request's peers */
};

struct test_exchange {
    uint32_t version;
    struct test_request request;
    struct test_answer answer;
};

static inline bool test_has_failed(enum test_outcome outcome) {
    return outcome > TEST_PASSED;
}
