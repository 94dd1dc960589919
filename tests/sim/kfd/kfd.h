/* LD_PRELOAD, in front of shim.so: a /dev/kfd on which the real ROCr runs work.
 *
 * A GPU's addresses are the host's, and a thread plays each queue. Our kernel runs as its source
 * compiled for the CPU. What the node shows of it, and each fault, is sim/driver.py's business. */
#pragma once

#include <dlfcn.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
/* NOLINTNEXTLINE(performance-no-int-to-ptr): packets hold addresses as numbers. */
#define AT(type, address) ((type *)(uintptr_t)(address))
#define GPU_TICK_NSEC 10

struct gpu {
    uint32_t id;
    int doorbell_fd;
    uint64_t *doorbells;
};

struct buffer {
    uint64_t address, size;
    uint64_t mapped; /* a mask of the GPUs that may use it */
    uint32_t flags, owner;
};

struct queue {
    struct kfd_ioctl_create_queue_args made;
    const struct gpu *gpu;
    uint64_t *doorbell;
    pthread_t thread;
    _Atomic bool must_stop;
};

/* files.c. The number after `key` in a simulated device's file; -1 for any other file. */
long device_field(int fd, const char *key);

/* driver.c. Tells sim/driver.py, and waits for its reply. */
struct reply {
    char fault[32];
    uint64_t free_bytes;
};
struct reply driver_tell(const char *what, const struct gpu *gpu, uint64_t amount);
bool is_fault(struct reply reply, const char *fault);
/* For what a real GPU would not stand. */
__attribute__((noreturn)) void violation(const char *what);
uint64_t now_nsec(void);

/* memory.c */
extern struct gpu gpus[];
extern unsigned n_gpus;
void gpus_find(void);
const struct gpu *gpu_by_id(uint32_t id);
int memory_allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *call);
int memory_free(uint64_t handle);
int memory_map(struct kfd_ioctl_map_memory_to_gpu_args *call, bool is_mapped);
const struct buffer *memory_require(const struct gpu *gpu, uint64_t address, uint64_t size);

/* events.c */
int events_answer(unsigned long request, void *argument);
void events_raise(uint32_t id);
void events_raise_type(const struct gpu *gpu, uint32_t type);

/* lanes.c */
struct work;
void lanes_run(const struct work *work, uint32_t n_groups);

/* compute-queue.c and copy-queue.c: each is the thread of one queue. */
void *play_compute_queue(void *argument);
void *play_copy_queue(void *argument);

/* How long the simulated GPU says that it took, so that no speed depends on this machine's load. */
static inline uint64_t ticks_for(uint64_t bytes, bool is_slow) {
    return 1 + bytes / (is_slow ? 10 : 40) / GPU_TICK_NSEC;
}
