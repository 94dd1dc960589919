/* The GPUs, and what is mapped on each. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/kfd/kfd.h"

#define GPUS_MAX 64
#define BUFFERS_MAX 8192
#define DOORBELL_BYTES 8192
/* What is smaller still fits on a full GPU. */
#define SMALL_BYTES 65536

struct gpu gpus[GPUS_MAX];
unsigned n_gpus;
static struct buffer buffers[BUFFERS_MAX];
static _Atomic unsigned n_buffers = 1;

void gpus_find(void) {
    for (int node = 0; n_gpus < GPUS_MAX; node++) {
        char path[128], content[16] = "";

        snprintf(path, sizeof(path), "/sys/devices/virtual/kfd/kfd/topology/nodes/%d/gpu_id", node);
        FILE *file = fopen(path, "re");
        if (!file)
            return;

        uint32_t id =
            fgets(content, sizeof(content), file) ? (uint32_t)strtoul(content, NULL, 10) : 0;
        fclose(file);
        if (!id)
            continue;

        int fd = memfd_create("doorbells", MFD_CLOEXEC);
        if (ftruncate(fd, DOORBELL_BYTES) < 0)
            abort();
        gpus[n_gpus++] = (struct gpu){
            id, fd, mmap(NULL, DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)};
    }
}

const struct gpu *gpu_by_id(uint32_t id) {
    for (unsigned i = 0; i < n_gpus; i++)
        if (gpus[i].id == id)
            return &gpus[i];
    violation("unknown-gpu");
}

int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *call) {
    if (n_buffers == BUFFERS_MAX)
        return ENOMEM;
    if (call->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && call->size > SMALL_BYTES &&
        is_fault(driver_tell("allocate", gpu_by_id(call->gpu_id), call->size), "full"))
        return ENOMEM;
    if (call->flags & (KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_GTT))
        mprotect(AT(void, call->va_addr), call->size, PROT_READ | PROT_WRITE);
    buffers[n_buffers] = (struct buffer){call->va_addr, call->size, 0, call->flags, call->gpu_id};
    call->handle = (uint64_t)call->gpu_id << 32 | n_buffers;
    call->mmap_offset = (uint64_t)n_buffers++ << 32;
    return 0;
}

int memory_free(uint64_t handle) {
    struct buffer *buffer = &buffers[(uint32_t)handle];

    buffer->mapped = 0;
    if (buffer->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && buffer->size > SMALL_BYTES)
        driver_tell("free", gpu_by_id(buffer->owner), buffer->size);
    return 0;
}

int memory_map(struct kfd_ioctl_map_memory_to_gpu_args *call, bool is_mapped) {
    uint64_t *mapped = &buffers[(uint32_t)call->handle].mapped;

    for (; call->n_success < call->n_devices; call->n_success++) {
        uint64_t bit = UINT64_C(1)
                       << (gpu_by_id(AT(uint32_t, call->device_ids_array_ptr)[call->n_success]) -
                           gpus);

        *mapped = is_mapped ? *mapped | bit : *mapped & ~bit;
    }
    return 0;
}

const struct buffer *memory_require(const struct gpu *gpu, uint64_t address, uint64_t size) {
    for (const struct buffer *buffer = buffers + 1; buffer < buffers + n_buffers; buffer++)
        if (address >= buffer->address && address + size <= buffer->address + buffer->size &&
            buffer->mapped >> (gpu - gpus) & 1)
            return buffer;
    violation("unmapped-address");
}
