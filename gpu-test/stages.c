#include "gpu-test/stages.h"

#include <sys/param.h>
#include <sys/random.h>

#include "common/alloc.h"
#include "common/quantity.h"
#include "common/text.h"
#include "gpu-test/answer.h"

#define COMPUTE_ROUNDS 16
/* This many rounds cover 19 MiB on a whole MI300X. */
#define SMALL_ROUNDS 4
/* ROCr takes 140 MiB for itself. */
#define RESERVED_BYTES (256 * MIB)
/* The pattern must not repeat within a buffer, as it would after 16 GiB. */
#define CHUNK_BYTES (2 * GIB)
#define DEEP_PERCENT 90
#define SPEED_TRIES 3

struct chunk {
    struct buffer buffer;
    uint32_t seed;
};

static uint32_t draw_seed(void) {
    uint32_t seed;

    if (getrandom(&seed, sizeof(seed), 0) != sizeof(seed))
        conclude(TEST_NOT_TESTED, "there is no random seed: %s", strerror(errno));
    return seed;
}

void stage_require_room(const struct agent *gpu) {
    uint64_t bytes = rocr_free_bytes(gpu);

    if (bytes < RESERVED_BYTES)
        conclude(TEST_NOT_TESTED, "its memory is full: only %s is free", BYTES(bytes));
}

static struct buffer allocate_small(const struct engine *engine, const struct agent *owner) {
    struct buffer buffer = {.n_rounds = SMALL_ROUNDS};
    int status = hsa.amd_memory_pool_allocate(owner->pool, engine_bytes(engine, SMALL_ROUNDS), 0,
                                              &buffer.cells);

    if (status != 0)
        stage_require_room(owner);
    rocr_require("hsa_amd_memory_pool_allocate", status);
    return buffer;
}

/* Concludes the test if an answer is wrong, and otherwise returns the speed. */
static uint64_t run_rightly(struct engine *engine, enum operation operation, uint32_t seed,
                            struct buffer buffer) {
    struct run run = engine_run(engine, operation, seed, buffer);

    if (run.n_wrong > 0)
        conclude(TEST_WRONG, "%u of %u work items, in bits %08x", run.n_wrong, engine->n_items,
                 run.wrong_bits);
    return run.speed;
}

void stage_compute(struct engine *engine) {
    answer_begin_stage(STAGE_COMPUTE);
    run_rightly(engine, OP_COMPUTE, draw_seed(), (struct buffer){.n_rounds = COMPUTE_ROUNDS});
}

/* Writes a pattern and then its inverse, so that each bit is tried both ways. Every chunk is
 * written before any is read, so that no cache can answer. Frees the chunks, and returns the best
 * speed of reading. */
static uint64_t test_chunks(struct engine *engine, struct chunk *chunks, size_t count) {
    uint64_t best = 0;

    for (int pass = 0; pass < 2; pass++) {
        FOR_EACH(chunk, chunks, count) {
            chunk->seed = pass == 0 ? draw_seed() : ~chunk->seed;
            run_rightly(engine, OP_FILL, chunk->seed, chunk->buffer);
        }
        FOR_EACH(chunk, chunks, count) {
            uint64_t speed = run_rightly(engine, OP_CHECK, chunk->seed, chunk->buffer);

            best = MAX(best, speed);
        }
    }
    FOR_EACH(chunk, chunks, count) {
        answer_begin_step();
        answer_get()->tested_bytes += engine_bytes(engine, chunk->buffer.n_rounds);
        MUST(amd_memory_pool_free, chunk->buffer.cells);
    }
    return best;
}

void stage_pattern(struct engine *engine) {
    answer_begin_stage(STAGE_PATTERN);
    test_chunks(engine, &(struct chunk){.buffer = allocate_small(engine, &engine->gpu)}, 1);
}

void stage_memory(struct engine *engine, uint64_t limit_bytes) {
    _cleanup_free_ struct chunk *chunks = NULL;
    size_t count = 0, round_bytes = engine_bytes(engine, 1);

    answer_begin_stage(STAGE_MEMORY);
    uint64_t free_bytes = rocr_free_bytes(&engine->gpu),
             usable_bytes = (free_bytes - MIN(free_bytes, RESERVED_BYTES)) / 100 * DEEP_PERCENT;
    for (uint64_t left_bytes = MIN(usable_bytes, limit_bytes);
         round_bytes > 0 && left_bytes >= round_bytes;) {
        struct buffer buffer = {.n_rounds = (uint32_t)(MIN(left_bytes, CHUNK_BYTES) / round_bytes)};
        size_t size = engine_bytes(engine, buffer.n_rounds);

        answer_begin_step();
        if (hsa.amd_memory_pool_allocate(engine->gpu.pool, size, 0, &buffer.cells) != 0)
            break;
        ARRAY_APPEND(chunks, count)->buffer = buffer;
        left_bytes -= size;
    }
    if (count == 0)
        conclude(TEST_NOT_TESTED, "none of its memory could be had for the deep test");
    answer_note_speed(SPEED_MEMORY, test_chunks(engine, chunks, count));
}

/* ROCr gives each direction an engine of its own. */
void stage_copy(struct engine *engine) {
    answer_begin_stage(STAGE_COPY);
    MUST(amd_profiling_async_copy_enable, true);

    struct buffer buffer = allocate_small(engine, &engine->gpu);
    size_t size = engine_bytes(engine, buffer.n_rounds);
    uint32_t *words = engine_allocate_shared(engine, size), seed = draw_seed();
    uint64_t best = 0;

    run_rightly(engine, OP_FILL, seed, buffer);
    for (int try = 0; try < SPEED_TRIES; try++, seed = ~seed) {
        uint64_t out = engine_copy(engine, words, buffer.cells, size, false);

        for (uint32_t i = 0; i < size / sizeof(*words); i++) {
            if (words[i] != pattern(seed, i / 4, i % 4))
                conclude(TEST_WRONG, "at byte %zu of a copy to the host", i * sizeof(*words));
            words[i] = ~words[i];
        }
        uint64_t in = engine_copy(engine, buffer.cells, words, size, true);
        run_rightly(engine, OP_CHECK, ~seed, buffer);
        best = MAX(best, MIN(out, in));
    }
    answer_note_speed(SPEED_COPY, best);
    MUST(amd_memory_pool_free, buffer.cells);
    MUST(amd_memory_pool_free, words);
}

/* No kernel runs on the peer, so that its own faults cannot hang this test. */
static bool test_peer(struct engine *engine, const struct agent *peer) {
    struct buffer buffer = allocate_small(engine, peer);
    uint32_t seed = draw_seed(), n_wrong = 0;
    uint64_t best = 0;

    MUST(amd_agents_allow_access, 2, (hsa_handle[]){engine->gpu.id, peer->id}, NULL, buffer.cells);
    for (int pass = 0; pass < 2; pass++, seed = ~seed) {
        n_wrong += engine_run(engine, OP_FILL, seed, buffer).n_wrong;

        struct run run = engine_run(engine, OP_CHECK, seed, buffer);
        n_wrong += run.n_wrong;
        best = MAX(best, run.speed);
    }
    answer_note_speed(SPEED_PEERS, best);
    MUST(amd_memory_pool_free, buffer.cells);
    return n_wrong == 0;
}

void stage_peers(struct engine *engine, const struct test_request *request) {
    struct test_answer *answer = answer_get();

    for (uint32_t i = 0; i < request->n_peers; i++) {
        uint32_t access;
        struct agent peer;

        answer->peer = i;
        answer_begin_stage(STAGE_PEERS);
        if (!rocr_find_agent(request->peers[i].gpu_id, &peer))
            continue;
        MUST(amd_agent_memory_pool_get_info, engine->gpu.id, peer.pool,
             HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, &access);
        if (access == HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED)
            continue;
        *(test_peer(engine, &peer) ? &answer->right_peers : &answer->wrong_peers) |= BIT(i);
    }
}
