/* Probes of the PCI bus: which AMD GPUs it has, whether or not a driver has taken them; whether the
 * amdgpu module is loaded; and whether each GPU still answers. */
#include <sys/utsname.h>

#include "probes/probe.h"
#include "probes/sysfs.h"

#define CLASS_VGA 0x0300
#define CLASS_OTHER_DISPLAY 0x0380
#define CLASS_ACCELERATOR 0x1200

/* Returns 1 for a GPU. AMD's vendor id also covers audio functions and on-package bridges. */
static int read_device(const char *address, struct pci_gpu *gpu) {
    uint64_t vendor, class, device;
    int r = sysfs_read_u64(&vendor, PCI_DEVICES "/%s/vendor", address);

    if (r < 0 || vendor != AMD_VENDOR_ID)
        return r;
    r = sysfs_read_u64(&class, PCI_DEVICES "/%s/class", address);
    if (r < 0)
        return r;
    class >>= 8;
    if (class != CLASS_VGA && class != CLASS_OTHER_DISPLAY && class != CLASS_ACCELERATOR)
        return 0;
    r = sysfs_read_u64(&device, PCI_DEVICES "/%s/device", address);
    if (r < 0)
        return r;

    *gpu = (struct pci_gpu){.device_id = (uint32_t)device, .is_display = class == CLASS_VGA};
    COPY_STRING(gpu->address, address);
    r = sysfs_read_link(gpu->driver, sizeof(gpu->driver), PCI_DEVICES "/%s/driver", address);
    return r < 0 && r != -ENOENT ? r : 1;
}

static int compare_addresses(const void *a, const void *b) {
    return strcmp(((const struct pci_gpu *)a)->address, ((const struct pci_gpu *)b)->address);
}

static int observe_pci(const struct subject *subject, void *facts) {
    _cleanup_closedir_ DIR *devices = NULL;
    struct pci_facts *pci = facts;
    struct utsname system;

    if (uname(&system) >= 0)
        COPY_STRING(pci->kernel, system.release);
    pci->module_loaded = sysfs_access(F_OK, "/sys/module/amdgpu") >= 0;
    pci->modules_listed = pci->module_loaded || sysfs_access(F_OK, "/sys/module") >= 0;
    if (sysfs_read(pci->module_version, sizeof(pci->module_version), "/sys/module/amdgpu/version") <
        0)
        *pci->module_version = '\0';

    int r = sysfs_open_directory(&devices, PCI_DEVICES);
    if (r == -ENOENT) {
        /* A virtual machine may have no PCI bus at all. */
        pci->bus_listed = !subject->world->sysroot && sysfs_access(F_OK, "/sys/bus") >= 0;
        return 0;
    }
    if (r < 0)
        return r;

    pci->bus_listed = true;
    for (const char *address; (address = directory_next(devices));) {
        struct pci_gpu gpu = {0};

        r = read_device(address, &gpu);
        if (r < 0)
            mishap_record(&pci->mishap, r);
        if (r <= 0)
            continue;
        if (pci->count == GPUS_MAX)
            return -E2BIG;
        pci->gpus[pci->count++] = gpu;
    }
    qsort(pci->gpus, pci->count, sizeof(pci->gpus[0]), compare_addresses);
    return 0;
}

DEFINE_USED_SIZE(pci_facts, gpus, count)

const struct probe probe_pci = {
    .name = "pci",
    .per = PER_NODE,
    .shapes = true,
    .touches_gpu = true,
    .observe = observe_pci,
    .used_size = pci_facts_size,
};

/* Reads the config space, since a GPU's other files are cached and outlive it. */
static int observe_bus(const struct subject *subject, void *facts) {
    struct gpu_bus_facts *bus = facts;
    uint32_t header[2];

    if (gpu_is_asleep(subject->gpu->address))
        return 0;

    int length =
        sysfs_read_bytes(header, sizeof(header), PCI_DEVICES "/%s/config", subject->gpu->address);
    if (length != sizeof(header))
        return length < 0 ? length : -ENODATA;

    /* The driver tests the second word too. The first is all ones even on a healthy virtual
     * function. */
    bus->off_bus = header[1] == UINT32_MAX;
    return 0;
}

const struct probe probe_gpu_bus = {
    .name = "gpu-bus",
    .per = PER_GPU,
    .touches_gpu = true,
    .observe = observe_bus,
};
