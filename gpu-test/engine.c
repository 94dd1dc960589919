#include "gpu-test/engine.h"

#include "gpu-test/answer.h"

#define QUEUE_PACKETS 64
/* With this many groups for each compute unit, every unit is likely to get some. */
#define GROUPS_PER_UNIT 4
#define ARGUMENTS_BYTES 4096

_Static_assert(sizeof(struct hsa_dispatch) == 64, "the size of every packet");

static void on_queue_error(int status, struct hsa_queue *queue, void *userdata) {
    conclude(TEST_FAULTED, "%s", rocr_status_text(status));
}

void *engine_allocate_shared(const struct engine *engine, size_t size) {
    void *memory;
    int status = hsa.amd_memory_pool_allocate(engine->cpu.pool, size, 0, &memory);

    if (status != 0)
        conclude(TEST_NOT_TESTED, "the host has no memory to spare: %s", rocr_status_text(status));
    MUST(amd_agents_allow_access, 1, &engine->gpu.id, NULL, memory);
    return memory;
}

static void load_kernel(struct engine *engine, const struct code *code) {
    hsa_handle reader, program, symbol;
    uint32_t stack_bytes;

    MUST(code_object_reader_create_from_memory, code->start, (size_t)(code->end - code->start),
         &reader);
    MUST(executable_create_alt, HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL,
         &program);
    MUST(executable_load_agent_code_object, program, engine->gpu.id, reader, NULL, NULL);
    /* Freezing runs a kernel of ROCr's own, so a dead GPU hangs here already. */
    MUST(executable_freeze, program, NULL);
    MUST(executable_get_symbol_by_name, program, KERNEL_SYMBOL, &engine->gpu.id, &symbol);
    MUST(executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT,
         &engine->kernel);
    MUST(executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE,
         &engine->shared_bytes);
    MUST(executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE,
         &stack_bytes);
    if (stack_bytes > 0)
        conclude(TEST_NOT_TESTED, "ROCr says that the kernel needs a stack, and it is given none");
}

void engine_make_queue(struct engine *engine) {
    MUST(queue_create, engine->gpu.id, QUEUE_PACKETS, HSA_QUEUE_TYPE_SINGLE, on_queue_error, NULL,
         UINT32_MAX, UINT32_MAX, &engine->queue);
}

void engine_load(struct engine *engine, const struct code *code) {
    uint32_t n_units;

    load_kernel(engine, code);
    MUST(agent_get_info, engine->gpu.id, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, &n_units);
    engine->n_items = GROUP_SIZE * GROUPS_PER_UNIT * n_units;
    engine_make_queue(engine);
    MUST(amd_profiling_set_profiler_enabled, engine->queue, 1);
    MUST(signal_create, 1, 0, NULL, &engine->done);
    engine->work = engine_allocate_shared(engine, ARGUMENTS_BYTES);
    engine->answers = engine_allocate_shared(engine, sizeof(uint32_t) * engine->n_items);
}

static void await(const struct engine *engine) {
    while (hsa.signal_wait_scacquire(engine->done, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX,
                                     HSA_WAIT_STATE_BLOCKED) >= 1)
        continue;
}

static void dispatch(struct engine *engine) {
    uint64_t index = hsa.queue_add_write_index_relaxed(engine->queue, 1);
    struct hsa_dispatch *packet = &engine->queue->packets[index % engine->queue->size];
    uint32_t one_dimension = 1 << 16;

    hsa.signal_store_screlease(engine->done, 1);
    packet->shape = (__typeof__(packet->shape)){.group_size = {GROUP_SIZE, 1, 1},
                                                .grid_size = {engine->n_items, 1, 1},
                                                .shared_bytes = engine->shared_bytes};
    packet->kernel = engine->kernel;
    packet->arguments = engine->work;
    packet->reserved = 0;
    packet->done = engine->done;
    /* The header makes the packet valid, so it goes last. */
    __atomic_store_n(&packet->header,
                     HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << HSA_PACKET_HEADER_BARRIER |
                         HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                         HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE |
                         one_dimension,
                     __ATOMIC_RELEASE);
    hsa.signal_store_screlease(engine->queue->doorbell, (int64_t)index);
}

/* Returns what OP_COMPUTE must give in this lane of every group. */
static uint32_t compute_on_cpu(uint32_t seed, uint32_t lane, uint32_t n_rounds) {
    uint32_t answer = chain(seed, GROUP_SIZE - 1 - lane, n_rounds);

    for (uint32_t row = 0; row < 4; row++) {
        answer = mix(answer);
        for (uint32_t k = 0; k < 16; k++)
            answer += left(seed, lane % 64 / 16 * 4 + row, k) * right(seed, k, lane % 16);
    }
    return answer;
}

struct run engine_run(struct engine *engine, enum operation operation, uint32_t seed,
                      struct buffer buffer) {
    uint32_t right_answers[GROUP_SIZE] = {0};
    struct hsa_span span;
    struct run run = {0};

    answer_begin_step();
    if (operation == OP_COMPUTE)
        for (uint32_t lane = 0; lane < GROUP_SIZE; lane++)
            right_answers[lane] = compute_on_cpu(seed, lane, buffer.n_rounds);
    /* Every bit starts out wrong, so that work which is skipped fails. */
    for (uint32_t item = 0; item < engine->n_items; item++)
        engine->answers[item] = ~(right_answers[item % GROUP_SIZE] ^ mix(item + seed));
    *engine->work = (struct work){.answers = (uintptr_t)engine->answers,
                                  .buffer = (uintptr_t)buffer.cells,
                                  .operation = operation,
                                  .seed = seed,
                                  .n_rounds = buffer.n_rounds,
                                  .n_items = engine->n_items};
    dispatch(engine);
    await(engine);

    for (uint32_t item = 0; item < engine->n_items; item++) {
        uint32_t bits = engine->answers[item] ^ right_answers[item % GROUP_SIZE] ^ mix(item + seed);

        run.n_wrong += bits != 0;
        run.wrong_bits |= bits;
    }
    MUST(amd_profiling_get_dispatch_time, engine->gpu.id, engine->done, &span);
    run.speed = rocr_speed(engine_bytes(engine, buffer.n_rounds), span);
    return run;
}

uint64_t engine_copy(struct engine *engine, void *target, const void *source, size_t size,
                     bool to_gpu) {
    struct hsa_span span;

    answer_begin_step();
    hsa.signal_store_screlease(engine->done, 1);
    MUST(amd_memory_async_copy, target, to_gpu ? engine->gpu.id : engine->cpu.id, source,
         to_gpu ? engine->cpu.id : engine->gpu.id, size, 0, NULL, engine->done);
    await(engine);
    MUST(amd_profiling_get_async_copy_time, engine->done, &span);
    return rocr_speed(size, span);
}
