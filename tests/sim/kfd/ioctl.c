/* KFD's ioctls, as far as ROCr 6 uses them: kfd_chardev.c. */
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "tests/sim/kfd/kfd.h"

#define KFD_MAJOR 235
#define QUEUES_MAX 512

/* Older headers lack these. */
struct room {
    uint64_t available;
    uint32_t gpu_id;
};
#define AVAILABLE_MEMORY AMDKFD_IOWR(0x23, struct room)
#define RUNTIME_ENABLE AMDKFD_IOWR(0x25, uint64_t[2])
#define SET_XNACK_MODE AMDKFD_IOWR(0x21, int32_t)

static struct queue queues[QUEUES_MAX];
static unsigned n_queues;
static uint64_t attached; /* a mask of the GPUs */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int give_apertures(struct kfd_ioctl_get_process_apertures_new_args *call) {
    const uint64_t lds = UINT64_C(1) << 48, scratch = UINT64_C(2) << 48;

    for (unsigned i = 0; i < n_gpus && i < call->num_of_nodes; i++)
        AT(struct kfd_process_device_apertures, call->kfd_process_device_apertures_ptr)
    [i] = (struct kfd_process_device_apertures){
        lds,     lds + UINT32_MAX,        scratch,   scratch + UINT32_MAX,
        0x10000, (UINT64_C(1) << 47) - 1, gpus[i].id};
    call->num_of_nodes = n_gpus;
    return 0;
}

static int give_clocks(struct kfd_ioctl_get_clock_counters_args *call) {
    call->cpu_clock_counter = call->system_clock_counter = now_nsec();
    call->gpu_clock_counter = call->system_clock_counter / GPU_TICK_NSEC;
    call->system_clock_freq = 1000000000;
    return 0;
}

/* kfd_bind_process_to_device() refuses a GPU that has not been given its render node. Its callers
 * differ in the error that they make of that. */
static int require_attached(uint32_t gpu_id, int error) {
    return attached >> (gpu_by_id(gpu_id) - gpus) & 1 ? 0 : error;
}

static int create_queue(struct kfd_ioctl_create_queue_args *call) {
    const struct gpu *gpu = gpu_by_id(call->gpu_id);
    bool computes = call->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL;
    struct reply reply = driver_tell("queue", gpu, 0);

    if (is_fault(reply, "crash"))
        raise(SIGSEGV);
    if (is_fault(reply, "noqueue") || n_queues == QUEUES_MAX)
        return ENOMEM;
    memory_require(gpu, call->ring_base_address, call->ring_size);
    memory_require(gpu, call->read_pointer_address, sizeof(uint64_t));
    memory_require(gpu, call->write_pointer_address, sizeof(uint64_t));

    call->queue_id = n_queues++;
    call->doorbell_offset =
        UINT64_C(3) << 62 | (uint64_t)call->gpu_id << 46 | call->queue_id * sizeof(uint64_t);
    struct queue *queue = &queues[call->queue_id];
    *queue = (struct queue){*call, gpu, gpu->doorbells + call->queue_id};
    *queue->doorbell = computes ? UINT64_MAX : 0;
    return pthread_create(&queue->thread, NULL, computes ? play_compute_queue : play_copy_queue,
                          queue);
}

static int attach(const struct kfd_ioctl_acquire_vm_args *call) {
    const struct gpu *gpu = gpu_by_id(call->gpu_id);

    if (is_fault(driver_tell("attach", gpu, 0), "novm"))
        return EIO;
    attached |= UINT64_C(1) << (gpu - gpus);
    return 0;
}

/* A negative mode only asks. kfd_process_xnack_mode() starts it as amdgpu.noretry says. */
static int set_xnack_mode(int32_t *mode) {
    *mode = is_fault(driver_tell("xnack", NULL, *mode < 0 ? 2 : (uint64_t)*mode), "on");
    return 0;
}

#define GPU_OF(call) (((struct kfd_ioctl_##call##_args *)argument)->gpu_id)

static int answer(unsigned long request, void *argument) {
    struct room *room = argument;
    uint32_t *words = argument;

    /* By number, since the arguments grow from version to version. */
    switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
        return give_apertures(argument);
    case _IOC_NR(AMDKFD_IOC_ACQUIRE_VM):
        return attach(argument);
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
        return give_clocks(argument);
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
        return require_attached(GPU_OF(alloc_memory_of_gpu), ENODEV) ?: memory_allocate(argument);
    case _IOC_NR(AMDKFD_IOC_FREE_MEMORY_OF_GPU):
        return memory_free(*(uint64_t *)argument);
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU):
        return memory_map(argument, request == AMDKFD_IOC_MAP_MEMORY_TO_GPU);
    case _IOC_NR(AVAILABLE_MEMORY):
        room->available = driver_tell("room", gpu_by_id(room->gpu_id), 0).free_bytes;
        return 0;
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE):
        return require_attached(GPU_OF(create_queue), ESRCH) ?: create_queue(argument);
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE):
        queues[*words].must_stop = true;
        return pthread_join(queues[*words].thread, NULL);
    case _IOC_NR(SET_XNACK_MODE):
        return set_xnack_mode(argument);
    case _IOC_NR(RUNTIME_ENABLE):
        memset(argument, 0, _IOC_SIZE(request));
        return 0;
    case _IOC_NR(AMDKFD_IOC_SET_MEMORY_POLICY):
        return require_attached(GPU_OF(set_memory_policy), ESRCH);
    case _IOC_NR(AMDKFD_IOC_SET_SCRATCH_BACKING_VA):
        return require_attached(GPU_OF(set_scratch_backing_va), ENODEV);
    case _IOC_NR(AMDKFD_IOC_SET_TRAP_HANDLER):
        return require_attached(GPU_OF(set_trap_handler), ESRCH);
    case _IOC_NR(AMDKFD_IOC_UPDATE_QUEUE):
    case _IOC_NR(AMDKFD_IOC_SET_CU_MASK):
        return 0;
    default:
        return EINVAL;
    }
}

int ioctl(int fd, unsigned long request, ...) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    va_list arguments;
    int error;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    request &= UINT32_MAX;
    if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE || request == AMDKFD_IOC_GET_VERSION ||
        device_field(fd, " major=") != KFD_MAJOR)
        return REAL(ioctl)(fd, request, argument);

    pthread_once(&once, gpus_find);
    if (_IOC_NR(request) >= _IOC_NR(AMDKFD_IOC_CREATE_EVENT) &&
        _IOC_NR(request) <= _IOC_NR(AMDKFD_IOC_WAIT_EVENTS)) {
        error = events_answer(request, argument);
    } else {
        pthread_mutex_lock(&lock);
        error = answer(request, argument);
        pthread_mutex_unlock(&lock);
    }
    errno = error ?: errno;
    return error ? -1 : 0;
}
