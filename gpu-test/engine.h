/* Our kernel, loaded on one logical GPU, with a queue to run it. */
#pragma once

#include "gpu-test/code.h"
#include "gpu-test/kernel/work.h"
#include "gpu-test/rocr.h"

struct engine {
    struct agent gpu, cpu;
    struct hsa_queue *queue;
    hsa_handle done;
    uint64_t kernel;
    uint32_t shared_bytes, n_items;
    struct work *work;
    uint32_t *answers;
};

struct buffer {
    void *cells;
    uint32_t n_rounds; /* of one cell for each work item */
};

/* How one run of the kernel went. */
struct run {
    uint32_t n_wrong, wrong_bits;
    uint64_t speed; /* at which it went through its buffer, in MB/s */
};

/* Its agents must be set. */
void engine_load(struct engine *engine, const struct code *code);
/* Of the host, for the GPU to use too. */
void *engine_allocate_shared(const struct engine *engine, size_t size);

static inline size_t engine_bytes(const struct engine *engine, uint32_t n_rounds) {
    return (size_t)CELL_BYTES * engine->n_items * n_rounds;
}

/* These wait for as long as it takes. */
struct run engine_run(struct engine *engine, enum operation operation, uint32_t seed,
                      struct buffer buffer);
/* By a copy engine. Returns the speed. */
uint64_t engine_copy(struct engine *engine, void *target, const void *source, size_t size,
                     bool to_gpu);
