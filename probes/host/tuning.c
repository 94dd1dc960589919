/* How the host is set up for its GPUs. None of these files touches one. */

#include "probes/facts.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

static int observe_numa(const struct subject *subject, void *facts) {
    struct numa_facts *numa = facts;
    uint64_t mode = 0;
    int r = sysfs_read_u64(&mode, "/proc/sys/kernel/numa_balancing");

    /* The other bit only moves pages between tiers of memory. */
    numa->is_balancing = mode & 1;
    return r == -ENOENT ? 0 : r;
}

static int observe_gpu(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    struct gpu_setup_facts *setup = facts;

    sysfs_read(setup->iommu_mode, sizeof(setup->iommu_mode), PCI_DEVICES "/%s/iommu_group/type",
               address);
    for (size_t part = 0; part < FIRMWARE_PARTS; part++)
        sysfs_read(setup->firmware[part], sizeof(setup->firmware[part]), PCI_DEVICES "/%s/%s",
                   address, firmware_file(part));
    return 0;
}

const struct probe probe_numa = {
    .name = "numa",
    .per = PER_NODE,
    .rounds = 6,
    .observe = observe_numa,
};

const struct probe probe_gpu_setup = {
    .name = "gpu-setup",
    .per = PER_GPU,
    .rounds = 6,
    .observe = observe_gpu,
};
