#include "probes/gpu/heirs.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>

#include "probes/gpu/drm-clients.h"
#include "probes/sysfs.h"

#define RENDER_PREFIX "/dev/dri/renderD"

/* Whether the process has this /dev/kfd from a KFD process that still lives. A fork keeps the
 * descriptor's number. Where the kernel does not compare files, a child is taken for its parent's.
 */
static bool shares_with_living(const struct process *process, int kfd) {
    _cleanup_closedir_ DIR *records = NULL;
    uint64_t owner;

    if (sysfs_open_directory(&records, KFD_ROOT "/proc") < 0)
        return false;
    for (const char *name; (name = directory_next(records));) {
        if (parse_u64(name, 10, &owner) < 0)
            continue;

        long order = syscall(SYS_kcmp, (pid_t)process->id.pid, (pid_t)owner, KCMP_FILE,
                             (unsigned long)kfd, (unsigned long)kfd);
        if (order == 0 || (order < 0 && errno != EBADF && (pid_t)owner == process->parent))
            return true;
    }
    return false;
}

static void add_if_heir(const struct process *process, struct heirs *heirs) {
    char folder[32], target[READING_SIZE];
    pid_t pid = (pid_t)process->id.pid;
    size_t first = heirs->count;
    bool is_heir = false;

    PRINT_STRING(folder, "/proc/%d/fd", pid);
    probe_note("%s", folder);
    _cleanup_closedir_ DIR *descriptors = directory_open(folder);
    for (const char *name; descriptors && (name = directory_next(descriptors));) {
        if (file_read_link(dirfd(descriptors), name, target, sizeof(target)) < 0)
            continue;

        const char *render = strstr(target, RENDER_PREFIX);
        int fd = (int)strtol(name, NULL, 10);

        if (render)
            *ARRAY_APPEND(heirs->items, heirs->count) = (struct heir){
                .pid = pid,
                .fd = fd,
                .render_minor = (uint32_t)strtoul(render + strlen(RENDER_PREFIX), NULL, 10)};
        else if (ends_with(target, "/dev/kfd"))
            is_heir |= !shares_with_living(process, fd);
    }
    if (!is_heir)
        heirs->count = first;
}

void heirs_list(struct heirs *heirs) {
    _cleanup_closedir_ DIR *proc = heirs->is_listed ? NULL : directory_open("/proc");

    heirs->is_listed = true;
    for (struct process process; proc && process_next(proc, &process);)
        if (sysfs_access(F_OK, KFD_ROOT "/proc/%d", (int)process.id.pid) < 0)
            add_if_heir(&process, heirs);
}

void heirs_done(struct heirs *heirs) {
    free(heirs->items);
}

static bool is_render_node_of(const struct world *world, uint32_t render_minor, uint32_t gpu_id) {
    FOR_EACH(node, world->live.nodes, world->live.count)
        if (node->gpu_id == gpu_id)
            return node->render_minor == render_minor;
    return false;
}

/* ROCm opens the render node of every GPU that it can reach, so the memory behind the descriptor
 * tells whose heir this is. An APU's memory, and what was evicted, is not listed as VRAM. Old
 * kernels list none. */
uint64_t heir_misfit(const struct world *world, const struct heir *heir,
                     const struct holding *holding) {
    char info[ATTRIBUTE_SIZE];

    if (!is_render_node_of(world, heir->render_minor, holding->gpu_id))
        return HEIR_NO_FIT;
    if (sysfs_read(info, sizeof(info), "/proc/%d/fdinfo/%d", heir->pid, heir->fd) < 0 ||
        !strstr(info, "-vram:"))
        return HEIR_NO_FIT - 1;

    uint64_t bytes = drm_client_bytes(info, "vram") + drm_client_bytes(info, "gtt") +
                     drm_client_bytes(info, "cpu");
    if (bytes < holding->bytes / 2)
        return HEIR_NO_FIT;
    return MAX(bytes, holding->bytes) - MIN(bytes, holding->bytes);
}
