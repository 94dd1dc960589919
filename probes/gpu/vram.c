/* The driver's own count of VRAM, which costs no message to the firmware. */
#include "probes/probe.h"
#include "probes/sysfs.h"

#define ABSURD_BYTES BIT(50)

static int observe(const struct subject *subject, void *facts) {
    const struct gpu *gpu = subject->gpu;
    const struct gpu_model *model = gpu_model_find(gpu->device_id);
    struct gpu_vram_facts *vram = facts;
    int r = sysfs_read_u64(&vram->total_bytes, PCI_DEVICES "/%s/mem_info_vram_total", gpu->address);

    if (model && model->kind == MODEL_SHARED_MEMORY &&
        (r == -ENOENT || (r >= 0 && vram->total_bytes == 0)))
        return 0;
    if (r < 0)
        return r;
    vram->counted = true;
    if (vram->total_bytes == 0 || vram->total_bytes >= ABSURD_BYTES)
        return -EBADMSG;
    r = sysfs_read_u64(&vram->used_bytes, PCI_DEVICES "/%s/mem_info_vram_used", gpu->address);
    return r >= 0 && vram->used_bytes >= ABSURD_BYTES ? -EBADMSG : r;
}

const struct probe probe_gpu_vram = {
    .name = "gpu-vram",
    .per = PER_GPU,
    .touches_gpu = true,
    .observe = observe,
};
