/* The part of ROCr's interface that we use. It is declared here so that building needs no ROCm, and
 * a test compares the constants with AMD's headers. Agents, pools, signals and the like are 64-bit
 * handles. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    HSA_STATUS_INFO_BREAK = 0x1,
    HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY = 3,
    HSA_AGENT_INFO_DEVICE = 17,
    HSA_DEVICE_TYPE_CPU = 0,
    HSA_DEVICE_TYPE_GPU = 1,
    HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002,
    HSA_AMD_AGENT_INFO_MEMORY_AVAIL = 0xA015,
    HSA_AMD_AGENT_INFO_DRIVER_UID = 0xA112,
    HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0,
    HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1,
    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED = 5,
    HSA_AMD_SEGMENT_GLOBAL = 0,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
    HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
    HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS = 0,
    HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED = 0,
    HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0,
    HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1,
    HSA_PROFILE_BASE = 0,
    HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE = 13,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE = 14,
    HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT = 22,
    HSA_QUEUE_TYPE_SINGLE = 1,
    HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
    HSA_PACKET_HEADER_BARRIER = 8,
    HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
    HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
    HSA_FENCE_SCOPE_SYSTEM = 2,
    HSA_SIGNAL_CONDITION_LT = 2,
    HSA_WAIT_STATE_BLOCKED = 0,
};

typedef struct {
    uint64_t handle;
} hsa_handle;

struct hsa_dispatch {
    uint32_t header; /* and the number of dimensions, in the upper half */
    struct {
        uint16_t group_size[3], reserved;
        uint32_t grid_size[3];
        uint32_t private_bytes, shared_bytes;
    } shape;
    uint64_t kernel;
    void *arguments;
    uint64_t reserved;
    hsa_handle done;
};

struct hsa_queue {
    uint32_t type, features;
    struct hsa_dispatch *packets;
    hsa_handle doorbell;
    uint32_t size;
};

struct hsa_span {
    uint64_t start, end;
};

typedef int hsa_visitor(hsa_handle item, void *userdata);

/* Each call has ROCr's name for it, without "hsa_". Most return a status, of which 0 is success. */
/* clang-format off */
#define HSA_CALLS(CALL)                                                                           \
    CALL(int, init, void)                                                                         \
    CALL(int, status_string, int, const char **)                                                  \
    CALL(int, system_get_info, int, void *)                                                       \
    CALL(int, iterate_agents, hsa_visitor *, void *)                                              \
    CALL(int, agent_get_info, hsa_handle, int, void *)                                            \
    CALL(int, amd_register_system_event_handler, int (*)(const int *, void *), void *)            \
    CALL(int, amd_agent_iterate_memory_pools, hsa_handle, hsa_visitor *, void *)                  \
    CALL(int, amd_memory_pool_get_info, hsa_handle, int, void *)                                  \
    CALL(int, amd_agent_memory_pool_get_info, hsa_handle, hsa_handle, int, void *)                \
    CALL(int, amd_memory_pool_allocate, hsa_handle, size_t, uint32_t, void **)                    \
    CALL(int, amd_memory_pool_free, void *)                                                       \
    CALL(int, amd_agents_allow_access, uint32_t, const hsa_handle *, const uint32_t *, void *)    \
    CALL(int, amd_memory_async_copy, void *, hsa_handle, const void *, hsa_handle, size_t,        \
         uint32_t, const hsa_handle *, hsa_handle)                                                \
    CALL(int, code_object_reader_create_from_memory, const void *, size_t, hsa_handle *)          \
    CALL(int, executable_create_alt, int, int, const char *, hsa_handle *)                        \
    CALL(int, executable_load_agent_code_object, hsa_handle, hsa_handle, hsa_handle,              \
         const char *, hsa_handle *)                                                              \
    CALL(int, executable_freeze, hsa_handle, const char *)                                        \
    CALL(int, executable_get_symbol_by_name, hsa_handle, const char *, const hsa_handle *,        \
         hsa_handle *)                                                                            \
    CALL(int, executable_symbol_get_info, hsa_handle, int, void *)                                \
    CALL(int, queue_create, hsa_handle, uint32_t, uint32_t,                                       \
         void (*)(int, struct hsa_queue *, void *), void *, uint32_t, uint32_t,                   \
         struct hsa_queue **)                                                                     \
    CALL(uint64_t, queue_add_write_index_relaxed, struct hsa_queue *, uint64_t)                   \
    CALL(int, signal_create, int64_t, uint32_t, const hsa_handle *, hsa_handle *)                 \
    CALL(void, signal_store_screlease, hsa_handle, int64_t)                                       \
    CALL(int64_t, signal_wait_scacquire, hsa_handle, int, int64_t, uint64_t, int)                 \
    CALL(int, amd_profiling_set_profiler_enabled, struct hsa_queue *, int)                        \
    CALL(int, amd_profiling_get_dispatch_time, hsa_handle, hsa_handle, struct hsa_span *)         \
    CALL(int, amd_profiling_async_copy_enable, bool)                                              \
    CALL(int, amd_profiling_get_async_copy_time, hsa_handle, struct hsa_span *)
/* clang-format on */
