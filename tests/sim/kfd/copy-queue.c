/* Plays one SDMA queue. The packets are those of ROCr's sdma_registers.h. */
#include <string.h>
#include <unistd.h>

#include "tests/sim/kfd/kfd.h"

enum {
    NOP = 0,
    COPY = 1,
    FENCE = 5,
    TRAP = 6,
    POLL = 8,
    ATOMIC = 10,
    TIMESTAMP = 13
};

struct clock {
    uint64_t ticks;
    bool has_copied; /* since the last timestamp */
};

static uint64_t wide(const uint32_t *words) {
    return words[0] | (uint64_t)words[1] << 32;
}

static void copy(const struct gpu *gpu, const uint32_t *words, struct clock *clock) {
    uint32_t size = (words[1] & 0x3fffffff) + 1;
    struct reply reply = driver_tell("copy", gpu, size);

    memory_require(gpu, wide(words + 3), size);
    memory_require(gpu, wide(words + 5), size);
    memcpy(AT(void, wide(words + 5)), AT(void, wide(words + 3)), size);
    if (is_fault(reply, "sdma"))
        AT(uint8_t, wide(words + 5))[size / 2] ^= 1;
    clock->ticks += ticks_for(size, is_fault(reply, "slow"));
    clock->has_copied = true;
}

/* Returns the packet's length in words. */
static uint32_t obey(const struct queue *queue, const uint32_t *words, struct clock *clock) {
    switch (words[0] & 255) {
    case NOP:
        return 1 + (words[0] >> 16 & 0x3fff);
    case COPY:
        copy(queue->gpu, words, clock);
        return 7;
    case FENCE:
        __atomic_store_n(AT(uint32_t, wide(words + 1)), words[3], __ATOMIC_RELEASE);
        return 4;
    case TRAP:
        events_raise(words[1] & 0xfffffff);
        return 2;
    case POLL:
        while (words[0] >> 31 && !queue->must_stop &&
               (__atomic_load_n(AT(uint32_t, wide(words + 1)), __ATOMIC_ACQUIRE) & words[4]) !=
                   words[3])
            usleep(100);
        return 6;
    case ATOMIC:
        __atomic_add_fetch(AT(uint64_t, wide(words + 1)), wide(words + 3), __ATOMIC_RELEASE);
        return 8;
    case TIMESTAMP:
        *clock = (struct clock){clock->has_copied ? clock->ticks : now_nsec() / GPU_TICK_NSEC};
        *AT(uint64_t, wide(words + 1)) = clock->ticks;
        return 3;
    default:
        violation("unknown-copy-packet");
    }
}

void *play_copy_queue(void *argument) {
    const struct queue *queue = argument;
    uint64_t *done = AT(uint64_t, queue->made.read_pointer_address);
    struct clock clock = {0};

    while (!queue->must_stop) {
        const uint32_t *words =
            AT(uint32_t, queue->made.ring_base_address + *done % queue->made.ring_size);

        if (*done < __atomic_load_n(queue->doorbell, __ATOMIC_ACQUIRE))
            __atomic_add_fetch(done, sizeof(*words) * obey(queue, words, &clock), __ATOMIC_RELEASE);
        else
            usleep(1000);
    }
    return NULL;
}
