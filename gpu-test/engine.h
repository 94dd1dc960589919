/* An engine is our kernel, loaded on one logical GPU, with a queue to run it. The host checks each
 * answer itself, so a GPU cannot pass by doing nothing. */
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
    uint32_t n_rounds; /* each round has one cell for each work item */
};

/* How one run of the kernel went. */
struct run {
    uint32_t n_wrong, wrong_bits;
    uint64_t speed; /* of the kernel through its buffer, in MB/s */
};

/* Makes only the queue, which needs no machine code. The engine's GPU must be set first. */
void engine_make_queue(struct engine *engine);
/* Loads the kernel and makes its queue. The engine's agents must be set first. */
void engine_load(struct engine *engine, const struct code *code);
/* Allocates host memory that the GPU can use too. */
void *engine_allocate_shared(const struct engine *engine, size_t size);

static inline size_t engine_bytes(const struct engine *engine, uint32_t n_rounds) {
    return (size_t)CELL_BYTES * engine->n_items * n_rounds;
}

/* Running and copying wait without limit, since the parent keeps the deadline. */
struct run engine_run(struct engine *engine, enum operation operation, uint32_t seed,
                      struct buffer buffer);
/* Copies with a copy engine, and returns the speed in MB/s. */
uint64_t engine_copy(struct engine *engine, void *target, const void *source, size_t size,
                     bool to_gpu);
