/* The partition modes of an MI300-class GPU. These files query the hardware. */
#include <fnmatch.h>

#include "probes/probe.h"
#include "probes/sysfs.h"

static int read_mode(const char *address, const char *kind, char *mode, size_t size) {
    int r = sysfs_read(mode, size, PCI_DEVICES "/%s/current_%s_partition", address, kind);

    /* The driver says UNKNOWN for a part without modes, and for a register that reads all ones. */
    if (r >= 0 && fnmatch("[A-Z]PX", mode, 0) != 0 && fnmatch("NPS[1-9]", mode, 0) != 0)
        *mode = '\0';
    return r >= 0 || is_unsupported(r) ? 0 : r;
}

static int observe(const struct subject *subject, void *facts) {
    struct gpu_partition_facts *modes = facts;
    int r = read_mode(subject->gpu->address, "compute", modes->compute, sizeof(modes->compute));

    return r < 0 ? r
                 : read_mode(subject->gpu->address, "memory", modes->memory, sizeof(modes->memory));
}

const struct probe probe_gpu_partition = {
    .name = "gpu-partition",
    .per = PER_GPU,
    .rounds = 6,
    .idle_only = true,
    .touches_gpu = true,
    .after = PROBE_BIT(topology),
    .observe = observe,
};
