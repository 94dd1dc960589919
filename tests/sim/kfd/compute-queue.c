/* Plays the packet processor of one AQL queue, as the HSA System Architecture describes it. */
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "gpu-test/kernel/work.h"
#include "tests/sim/kfd/kfd.h"

#define LOAD(type, address) __atomic_load_n(AT(type, address), __ATOMIC_ACQUIRE)

/* A kernel descriptor starts with these. */
struct descriptor {
    uint32_t shared_bytes, private_bytes, argument_bytes;
};

/* ROCr's fill and its two copies differ in where their arguments hold the number of work items:
 * amd_blit_kernel.h. */
static void run_rocrs(const uint64_t *words, uint32_t n_items) {
    if (words[3] >> 32 == n_items)
        for (uint64_t at = words[0]; at < words[2]; at += sizeof(uint32_t))
            *AT(uint32_t, at) = (uint32_t)words[3];
    else if ((uint32_t)words[6] == n_items)
        memcpy(AT(void, words[1]), AT(void, words[0]), words[4] - words[0]);
    else if ((uint32_t)words[10] == n_items)
        memcpy(AT(void, words[1]), AT(void, words[0]), words[8] - words[0]);
    else
        violation("unknown-kernel");
}

static void require_well_formed(const struct gpu *gpu, const hsa_kernel_dispatch_packet_t *packet) {
    const struct descriptor *descriptor = AT(struct descriptor, packet->kernel_object);

    if (!(memory_require(gpu, packet->kernel_object, 64)->flags &
          (uint32_t)KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE))
        violation("code-not-executable");
    memory_require(gpu, (uintptr_t)packet->kernarg_address, sizeof(struct work));
    if ((uintptr_t)packet->kernarg_address % 16 || packet->kernel_object % 64 ||
        packet->group_segment_size < descriptor->shared_bytes ||
        packet->private_segment_size < descriptor->private_bytes || !(packet->setup & 3) ||
        !packet->workgroup_size_y || !packet->workgroup_size_z || !packet->grid_size_y ||
        !packet->grid_size_z)
        violation("malformed-packet");
}

static void spoil(const struct gpu *gpu, const struct work *work, struct reply reply,
                  uint32_t owner) {
    char link[32];

    snprintf(link, sizeof(link), "link-to-%u", owner);
    if (is_fault(reply, "wrong"))
        AT(u32, work->answers)[77] ^= 1 << 9;
    if (is_fault(reply, "hbm") && work->operation == OP_FILL)
        AT(u32, work->buffer)[1234] |= 1 << 5;
    if ((is_fault(reply, "peer") || is_fault(reply, link)) && work->operation == OP_CHECK &&
        owner != gpu->id)
        AT(u32, work->answers)[3] ^= 4;
}

/* Returns the ticks that it took, or 0 if it never ends. */
static uint64_t dispatch(const struct gpu *gpu, const hsa_kernel_dispatch_packet_t *packet) {
    const struct work *work = packet->kernarg_address;

    require_well_formed(gpu, packet);
    /* ROCr's own kernels use no shared memory. */
    if (AT(struct descriptor, packet->kernel_object)->shared_bytes != GROUP_SIZE * sizeof(u32)) {
        run_rocrs(packet->kernarg_address, packet->grid_size_x);
        return 1;
    }

    uint64_t bytes = (uint64_t)CELL_BYTES * work->n_items * work->n_rounds;
    uint32_t owner =
        work->operation == OP_COMPUTE ? gpu->id : memory_require(gpu, work->buffer, bytes)->owner;
    struct reply reply = driver_tell("dispatch", gpu, work->seed);

    memory_require(gpu, work->answers, sizeof(u32) * packet->grid_size_x);
    if ((packet->header >> HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE & 3) != HSA_FENCE_SCOPE_SYSTEM)
        violation("no-system-release");
    if (is_fault(reply, "vmfault") || is_fault(reply, "reset"))
        events_raise_type(gpu, is_fault(reply, "reset") ? KFD_IOC_EVENT_HW_EXCEPTION
                                                        : KFD_IOC_EVENT_MEMORY);
    /* kfd_signal_reset_event() tells every process, attached to that GPU or not. */
    if (is_fault(reply, "next-reset"))
        events_raise_type(&gpus[(unsigned)(gpu - gpus + 1) % n_gpus], KFD_IOC_EVENT_HW_EXCEPTION);
    if (is_fault(reply, "hang") || is_fault(reply, "vmfault") || is_fault(reply, "reset") ||
        is_fault(reply, "next-reset"))
        return 0;
    if (!is_fault(reply, "skip"))
        lanes_run(work, packet->grid_size_x / packet->workgroup_size_x);
    spoil(gpu, work, reply, owner);
    return ticks_for(bytes, is_fault(reply, "slow"));
}

static uint64_t await_signals(const struct queue *queue, const hsa_barrier_and_packet_t *packet) {
    for (size_t i = 0; i < sizeof(packet->dep_signal) / sizeof(packet->dep_signal[0]); i++)
        while (packet->dep_signal[i].handle && !queue->must_stop &&
               __atomic_load_n(&AT(amd_signal_t, packet->dep_signal[i].handle)->value,
                               __ATOMIC_ACQUIRE))
            usleep(100);
    return 1;
}

static void complete(const struct queue *queue, hsa_kernel_dispatch_packet_t *packet,
                     uint64_t ticks) {
    amd_signal_t *signal = AT(amd_signal_t, packet->completion_signal.handle);

    packet->header = HSA_PACKET_TYPE_INVALID;
    __atomic_add_fetch(AT(uint64_t, queue->made.read_pointer_address), 1, __ATOMIC_RELEASE);
    if (!signal)
        return;
    memory_require(queue->gpu, (uintptr_t)signal, sizeof(*signal));
    signal->end_ts = now_nsec() / GPU_TICK_NSEC;
    signal->start_ts = signal->end_ts - ticks;

    uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
    __atomic_sub_fetch(&signal->value, 1, __ATOMIC_RELEASE);
    if (event)
        events_raise(event);
}

void *play_compute_queue(void *argument) {
    const struct queue *queue = argument;

    while (!queue->must_stop) {
        uint64_t index = LOAD(uint64_t, queue->made.read_pointer_address), ticks = 1;
        void *packet = AT(void, queue->made.ring_base_address + index * 64 % queue->made.ring_size);
        uint8_t type = (uint8_t)LOAD(uint16_t, packet);

        if (index >= LOAD(uint64_t, queue->doorbell) + 1 || type == HSA_PACKET_TYPE_INVALID) {
            usleep(1000);
            continue;
        }
        if (is_fault(driver_tell("packet", queue->gpu, type), "dead"))
            return NULL;
        if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH)
            ticks = dispatch(queue->gpu, packet);
        else if (type == HSA_PACKET_TYPE_BARRIER_AND)
            ticks = await_signals(queue, packet);
        else if (type != HSA_PACKET_TYPE_VENDOR_SPECIFIC) /* ROCr's way to drop the caches */
            violation("unknown-packet");
        if (ticks == 0)
            return NULL;
        complete(queue, packet, ticks);
    }
    return NULL;
}
