#include "probes/gpu/drm-clients.h"

#include <stdlib.h>

#include "common/file.h"
#include "common/procfs.h"
#include "probes/sysfs.h"

static uint64_t count_held(const struct world *world, const struct gpu *gpu,
                           const struct holder_facts *holders) {
    uint64_t bytes = 0;

    FOR_EACH(node, world->live.nodes, world->live.count)
        for (size_t i = 0; streq(node->address, gpu->address) && i < holders->count; i++)
            bytes += holders->holdings[i].gpu_id == node->gpu_id ? holders->holdings[i].bytes : 0;
    return bytes;
}

static bool has_unexplained_vram(struct world *world, const struct holder_facts *holders) {
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject subject = subject_of_gpu(world, gpu);
        const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);

        if (vram && limit_is_above(&world->settings->gpu.vram_held_above,
                                   vram->used_bytes -
                                       MIN(vram->used_bytes, count_held(world, gpu, holders)),
                                   vram->total_bytes))
            return true;
    }
    return false;
}

/* Parses a line such as "drm-memory-vram: 1024 KiB". Newer kernels leave out a unit of bytes, and
 * round to MiB. */
uint64_t drm_client_bytes(const char *info, const char *region) {
    char older[32], newer[32], *unit;

    PRINT_STRING(older, "drm-memory-%s:", region);
    PRINT_STRING(newer, "drm-resident-%s:", region);

    const char *line = strstr(info, older) ?: strstr(info, newer);
    if (!line)
        return 0;
    uint64_t amount = strtoull(strchr(line, ':') + 1, &unit, 10) % BIT(40);
    if (after_prefix(unit, " MiB"))
        return amount * MIB;
    return after_prefix(unit, " KiB") ? amount * KIB : amount;
}

/* Descriptors that were duplicated tell of the same memory, so the largest stands for all. */
static void take_descriptor(const struct world *world, pid_t pid, const char *info,
                            struct holder_facts *holders) {
    const char *device = strstr(info, "drm-pdev:\t");
    uint64_t bytes = drm_client_bytes(info, "vram");

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        if (!device || bytes == 0 || !gpu->node ||
            !after_prefix(device + strlen("drm-pdev:\t"), gpu->address))
            continue;
        FOR_EACH(holding, holders->holdings, holders->count)
            if (holding->process.pid == pid && holding->gpu_id == gpu->node->gpu_id) {
                /* KFD's record has already counted what an heir keeps. */
                if (holding->dead_parent == 0)
                    holding->bytes = MAX(holding->bytes, bytes);
                return;
            }
        if (holders->count < HOLDINGS_MAX)
            holders->holdings[holders->count++] =
                (struct holding){gpu->node->gpu_id, bytes, {pid}, .is_graphics = true};
    }
}

static void scan_process(const struct world *world, pid_t pid, struct holder_facts *holders) {
    char folder[32], target[READING_SIZE], info[ATTRIBUTE_SIZE];

    PRINT_STRING(folder, "/proc/%d/fd", pid);
    _cleanup_closedir_ DIR *descriptors = directory_open(folder);
    for (const char *name; descriptors && (name = directory_next(descriptors));) {
        if (file_read_link(dirfd(descriptors), name, target, sizeof(target)) < 0 ||
            !strstr(target, "/dev/dri/"))
            continue;
        if (sysfs_read(info, sizeof(info), "%sinfo/%s", folder, name) > 0)
            take_descriptor(world, pid, info, holders);
    }
}

void drm_clients_add(struct world *world, struct holder_facts *holders) {
    _cleanup_closedir_ DIR *proc =
        has_unexplained_vram(world, holders) ? directory_open("/proc") : NULL;

    /* KFD's processes are skipped: reading fdinfo locks a process's page tables, and a ROCm job
     * must not wait for that. */
    for (struct process process; proc && process_next(proc, &process);)
        if (sysfs_access(F_OK, KFD_ROOT "/proc/%d", (int)process.id.pid) < 0)
            scan_process(world, (pid_t)process.id.pid, holders);
}
