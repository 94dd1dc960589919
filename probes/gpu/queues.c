#include "probes/gpu/queues.h"

#include "common/file.h"
#include "common/macro.h"
#include "common/quantity.h"
#include "common/text.h"
#include "probes/sysfs.h"

static bool has_queue_on(const char *pid, const struct topology *live, const char *address) {
    _cleanup_closedir_ DIR *queues = NULL;
    uint64_t gpu_id;

    if (sysfs_open_directory(&queues, KFD_ROOT "/proc/%s/queues", pid) < 0)
        return false;
    for (const char *queue; (queue = directory_next(queues));) {
        if (!address)
            return true;
        if (sysfs_read_u64(&gpu_id, KFD_ROOT "/proc/%s/queues/%s/gpuid", pid, queue) < 0)
            continue;
        FOR_EACH(node, live->nodes, live->count)
            if (node->gpu_id == gpu_id && streq(node->address, address))
                return true;
    }
    return false;
}

static bool has_much_on(const char *pid, const struct topology *live, const char *address) {
    uint64_t bytes;

    FOR_EACH(node, live->nodes, live->count)
        if (streq(node->address, address) &&
            sysfs_read_u64(&bytes, KFD_ROOT "/proc/%s/vram_%u", pid, node->gpu_id) >= 0 &&
            bytes >= GIB)
            return true;
    return false;
}

bool kfd_is_in_use(const struct topology *live, const char *address) {
    _cleanup_closedir_ DIR *processes = NULL;

    if (sysfs_open_directory(&processes, KFD_ROOT "/proc") < 0)
        return false;
    for (const char *pid; (pid = directory_next(processes));)
        if (has_queue_on(pid, live, address) || (address && has_much_on(pid, live, address)))
            return true;
    return false;
}
