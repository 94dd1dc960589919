#include "gpu-test/rocr.h"

#include <dlfcn.h>

#include "common/alloc.h"
#include "common/text.h"
#include "gpu-test/answer.h"
#include "gpu-test/trust.h"

struct hsa_calls hsa;
static uint64_t ticks_per_second;

const char *rocr_status_text(int status) {
    static char name[80];
    const char *text = "an unknown error";

    /* ROCr's text is the status's name, a colon and a paragraph. We keep only the name. */
    hsa.status_string(status, &text);
    PRINT_STRING(name, "%.*s", (int)strcspn(text, ":"), text);
    return name;
}

void rocr_require(const char *call, int status) {
    if (status != 0)
        conclude(TEST_REFUSED, "%s: %s", call, rocr_status_text(status));
}

static void *find_call(void *library, const char *name) {
    void *call = dlsym(library, name);

    if (!call)
        conclude(TEST_NOT_TESTED, "the library is too old, or is not ROCr: it lacks %s", name);
    return call;
}

/* Without a handler, ROCr aborts. An event starts with its type. */
static int on_event(const int *type, void *userdata) {
    if (*type == HSA_AMD_GPU_HW_EXCEPTION_EVENT)
        conclude(TEST_RESET, "%s", "");
    conclude(TEST_FAULTED,
             *type == HSA_AMD_GPU_MEMORY_FAULT_EVENT ? "a page fault" : "a memory error");
}

void rocr_start(const struct test_request *request) {
    _cleanup_free_ char *path = trust_require(request);
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        conclude(TEST_NOT_TESTED, "ROCr cannot be loaded: %s", dlerror());
#define FIND(result, name, ...) hsa.name = find_call(library, "hsa_" #name);
    HSA_CALLS(FIND)
#undef FIND

    answer_begin_stage(STAGE_START);
    rocr_require("hsa_init", hsa.init());
    MUST(system_get_info, HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &ticks_per_second);
    MUST(amd_register_system_event_handler, on_event, NULL);
}

struct search {
    uint32_t gpu_id;
    struct agent *agent;
};

/* Looks for a GPU's own memory, or for the part of a CPU's that may hold a kernel's arguments. */
static int visit_pool(hsa_handle pool, void *userdata) {
    struct search *search = userdata;
    uint32_t segment = 0, flags = 0;
    bool can_allocate = false;

    hsa.amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment);
    hsa.amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED,
                                 &can_allocate);
    if (segment != HSA_AMD_SEGMENT_GLOBAL || !can_allocate)
        return 0;
    hsa.amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
    search->agent->pool = pool;
    return flags & (search->gpu_id ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED
                                   : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT)
               ? HSA_STATUS_INFO_BREAK
               : 0;
}

static int visit_agent(hsa_handle agent, void *userdata) {
    struct search *search = userdata;
    uint32_t type = UINT32_MAX, gpu_id = 0;

    hsa.agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
    if (type != (search->gpu_id ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU))
        return 0;
    if (search->gpu_id)
        hsa.agent_get_info(agent, HSA_AMD_AGENT_INFO_DRIVER_UID, &gpu_id);
    search->agent->id = agent;
    return gpu_id == search->gpu_id ? hsa.amd_agent_iterate_memory_pools(agent, visit_pool, search)
                                    : 0;
}

bool rocr_find_agent(uint32_t gpu_id, struct agent *ret) {
    return hsa.iterate_agents(visit_agent, &(struct search){.gpu_id = gpu_id, .agent = ret}) ==
           HSA_STATUS_INFO_BREAK;
}

uint64_t rocr_free_bytes(const struct agent *gpu) {
    uint64_t bytes = 0;

    MUST(agent_get_info, gpu->id, HSA_AMD_AGENT_INFO_MEMORY_AVAIL, &bytes);
    return bytes;
}

uint64_t rocr_speed(uint64_t bytes, struct hsa_span span) {
    if (span.end <= span.start)
        return 0;
    return (uint64_t)((double)bytes * (double)ticks_per_second / (double)(span.end - span.start) /
                      1e6);
}
