/* Probes of how the GPUs are divided. KFD's topology lists the logical GPUs as ROCm will find them.
 * Its files never touch the hardware, so a hung or vanished GPU still looks perfect in them. */
#include <fnmatch.h>

#include "config/gpu-list.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

#define NODES KFD_ROOT "/topology/nodes"
#define SCAN_ATTEMPTS 3

/* Older drivers lack some keys. */
static uint64_t optional(const char *properties, const char *key) {
    uint64_t value = 0;

    properties_get(properties, key, &value);
    return value;
}

/* KFD puts the partition's index into the function bits. Only a virtual function has true ones. */
static void find_address(uint64_t domain, uint64_t location, struct kfd_node *node) {
    char device[PCI_ADDRESS_SIZE];

    if ((location & 7) &&
        sysfs_read_link(device, sizeof(device), "/sys/class/drm/renderD%u/device",
                        node->render_minor) >= 0 &&
        pci_address_parse(device, node->address) >= 0)
        return;
    PRINT_STRING(node->address, "%04x:%02x:%02x.0", (unsigned)domain,
                 (unsigned)(location >> 8) & 0xff, (unsigned)(location >> 3) & 0x1f);
    node->partition = location & 7;
}

/* Returns 1 for a GPU and 0 for a CPU. */
static int read_node(unsigned number, struct kfd_node *node) {
    char properties[ATTRIBUTE_SIZE];
    uint64_t simds, location, minor, gpu_id;
    int r = sysfs_read(properties, sizeof(properties), NODES "/%u/properties", number);

    if (r < 0)
        return r;
    if (properties_get(properties, "simd_count", &simds) < 0)
        return -EBADMSG;
    if (simds == 0)
        return 0;
    if (properties_get(properties, "location_id", &location) < 0 ||
        properties_get(properties, "drm_render_minor", &minor) < 0)
        return -EBADMSG;

    uint64_t simds_per_unit = optional(properties, "simd_per_cu");
    *node = (struct kfd_node){
        .render_minor = (uint32_t)minor,
        .device_id = (uint32_t)optional(properties, "device_id"),
        .gfx_version = (uint32_t)optional(properties, "gfx_target_version"),
        .wavefront = (uint32_t)optional(properties, "wave_front_size"),
        .compute_units = (uint32_t)(simds_per_unit ? simds / simds_per_unit : 0),
        .compute_dies = (uint32_t)optional(properties, "num_xcc"),
        .unique_id = optional(properties, "unique_id"),
        .hive_id = optional(properties, "hive_id"),
    };
    find_address(optional(properties, "domain"), location, node);
    if (sysfs_read_u64(&gpu_id, NODES "/%u/gpu_id", number) >= 0)
        node->gpu_id = (uint32_t)gpu_id;
    if (sysfs_read(properties, sizeof(properties), NODES "/%u/mem_banks/0/properties", number) >= 0)
        node->memory_bytes = optional(properties, "size_in_bytes");
    return 1;
}

static int compare_numbers(const void *a, const void *b) {
    return (*(const unsigned *)a > *(const unsigned *)b) -
           (*(const unsigned *)a < *(const unsigned *)b);
}

static int add_node(struct topology *topology, struct kfd_node *node) {
    FOR_EACH(earlier, topology->nodes, topology->count)
        if (streq(earlier->address, node->address))
            node->partition = MAX(node->partition, earlier->partition + 1);
    if (topology->count == KFD_NODES_MAX || node->partition >= PARTITIONS_MAX)
        return -E2BIG;
    topology->nodes[topology->count++] = *node;
    return 0;
}

DEFINE_USED_SIZE(topology_facts, topology.nodes, topology.count)

static int scan(struct topology_facts *kfd) {
    _cleanup_closedir_ DIR *nodes = NULL;
    _cleanup_free_ unsigned *numbers = NULL;
    size_t count = 0;
    int r = sysfs_open_directory(&nodes, NODES);

    memset(kfd, 0, offsetof(struct topology_facts, topology.nodes));
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    kfd->present = true;
    for (const char *name; (name = directory_next(nodes));) {
        uint64_t number;
        if (parse_u64(name, 10, &number) >= 0)
            *ARRAY_APPEND(numbers, count) = (unsigned)number;
    }
    if (numbers)
        qsort(numbers, count, sizeof(numbers[0]), compare_numbers);

    FOR_EACH(number, numbers, count) {
        struct kfd_node node;

        r = read_node(*number, &node);
        if (r > 0)
            r = add_node(&kfd->topology, &node);
        if (r == -EPERM)
            kfd->n_denied++;
        else if (r < 0)
            mishap_record(&kfd->mishap, r);
    }
    return 0;
}

static uint64_t read_generation(void) {
    uint64_t generation = 0;

    sysfs_read_u64(&generation, KFD_ROOT "/topology/generation_id");
    return generation;
}

/* AMD's device plugin calls a GPU by its address, and each further partition by the platform device
 * that has its render node. */
static void name_devices(const struct world *world, struct topology *topology) {
    FOR_EACH(node, topology->nodes, topology->count)
        if (node->partition == 0)
            COPY_STRING(node->device, node->address);
        else if (world_has_pods(world))
            sysfs_read_link(node->device, sizeof(node->device), "/sys/class/drm/renderD%u/device",
                            node->render_minor);
}

static int observe_topology(const struct subject *subject, void *facts) {
    /* Removing a node renumbers the rest, so a scan counts only if nothing moved meanwhile. */
    for (int attempt = 0; attempt < SCAN_ATTEMPTS; attempt++) {
        uint64_t generation = read_generation();
        int r = scan(facts);

        if (r == 0)
            name_devices(subject->world, &((struct topology_facts *)facts)->topology);
        if (r < 0 || generation == read_generation())
            return r;
    }
    return -EAGAIN;
}

const struct probe probe_topology = {
    .name = "topology",
    .per = PER_NODE,
    .shapes = true,
    .touches_gpu = true,
    .observe = observe_topology,
    .used_size = topology_facts_size,
};

static int read_mode(const char *address, const char *kind, char *mode, size_t size) {
    int r = sysfs_read(mode, size, PCI_DEVICES "/%s/current_%s_partition", address, kind);

    /* The driver says UNKNOWN for a part without modes, and for a register that reads all ones. */
    if (r >= 0 && fnmatch("[A-Z]PX", mode, 0) != 0 && fnmatch("NPS[1-9]", mode, 0) != 0)
        *mode = '\0';
    return r >= 0 || is_unsupported(r) ? 0 : r;
}

/* Reads the partition modes of an MI300-class GPU. These files do query the hardware. */
static int observe_partition(const struct subject *subject, void *facts) {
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
    .observe = observe_partition,
};
