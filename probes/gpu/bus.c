/* Whether a GPU still answers on the bus. Its other files are cached, and outlive it. */
#include "probes/probe.h"
#include "probes/sysfs.h"

static int observe(const struct subject *subject, void *facts) {
    struct gpu_bus_facts *bus = facts;
    uint32_t header[2];

    if (gpu_is_asleep(subject->gpu->address))
        return 0;

    int length =
        sysfs_read_bytes(header, sizeof(header), PCI_DEVICES "/%s/config", subject->gpu->address);
    if (length != sizeof(header))
        return length < 0 ? length : -ENODATA;

    /* The driver's own test. The first word is all ones on a healthy virtual function too. */
    bus->off_bus = header[1] == UINT32_MAX;
    return 0;
}

const struct probe probe_gpu_bus = {
    .name = "gpu-bus",
    .per = PER_GPU,
    .touches_gpu = true,
    .observe = observe,
};
