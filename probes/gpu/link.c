/* The PCIe link at the slot. A discrete GPU sits behind a switch of its own, and its own files
 * describe the link to that, which is at full rate however the slot has trained. */
#include "probes/probe.h"
#include "probes/recording.h"
#include "probes/sysfs.h"

static uint32_t read_lanes(const char *device, const char *which) {
    uint64_t lanes = 0;

    sysfs_read_u64(&lanes, "%s/%s_link_width", device, which);
    return lanes <= 32 ? (uint32_t)lanes : 0;
}

/* "16.0 GT/s PCIe" gives 160, and "Unknown" 0. */
static uint32_t read_speed(const char *device, const char *which) {
    char speed[32];

    if (sysfs_read(speed, sizeof(speed), "%s/%s_link_speed", device, which) < 0)
        return 0;

    double deci_gts = strtod(speed, NULL) * 10;
    return deci_gts > 0 && deci_gts < 10000 ? (uint32_t)deci_gts : 0;
}

static void add_errors(const char *device, struct gpu_link_facts *link) {
    const struct {
        const char *file, *total;
        uint64_t *sum;
    } kinds[] = {
        {"correctable", "TOTAL_ERR_COR", &link->corrected},
        {"nonfatal", "TOTAL_ERR_NONFATAL", &link->nonfatal},
        {"fatal", "TOTAL_ERR_FATAL", &link->fatal},
    };

    FOR_EACH(kind, kinds, ELEMENTSOF(kinds)) {
        char counts[ATTRIBUTE_SIZE];
        uint64_t count;

        if (sysfs_read(counts, sizeof(counts), "%s/aer_dev_%s", device, kind->file) < 0 ||
            properties_get(counts, kind->total, &count) < 0)
            continue;
        *kind->sum += count;
        link->has_aer = true;
    }
}

static uint32_t smaller_known(uint32_t a, uint32_t b) {
    return a && b ? MIN(a, b) : 0;
}

/* The port that faces the slot has the CPU division's vendor id on Vega 10 and on MI300X. A root
 * port may have that too, but has no device above it. */
static bool is_on_package(const char *bridge, uint64_t vendor) {
    _cleanup_free_ char *parent = path_dirname(bridge);
    uint64_t device = 0;

    sysfs_read_u64(&device, "%s/device", bridge);
    return vendor == AMD_VENDOR_ID || (vendor == AMD_CPU_VENDOR_ID &&
                                       (device == 0x1500 || device == 0x1470 || device == 0x1471) &&
                                       sysfs_read_u64(&vendor, "%s/vendor", parent) >= 0);
}

/* Reads every bridge above the GPU, so that a capture of an unknown board shows where its slot is.
 */
static void record_bridges(const char *device) {
    static const char *const files[] = {
        "vendor",         "device",        "class", "current_link_width", "current_link_speed",
        "max_link_width", "max_link_speed"};
    _cleanup_free_ char *path = xstrdup(device);
    char value[32];

    for (; sysfs_read(value, sizeof(value), "%s/vendor", path) >= 0;
         replace_string(&path, path_dirname(path)))
        FOR_EACH(file, files, ELEMENTSOF(files))
            sysfs_read(value, sizeof(value), "%s/%s", path, *file);
}

static int observe(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    struct gpu_link_facts *link = facts;
    char path[READING_SIZE];
    uint64_t vendor;

    link->asleep = gpu_is_asleep(address);
    if (link->asleep)
        return 0;
    PRINT_STRING(path, PCI_DEVICES "/%s", address);
    sysfs_follow_links(path);
    if (recording_is_on())
        record_bridges(path);
    link->has_replays = sysfs_read_u64(&link->replays, "%s/pcie_replay_count", path) >= 0;

    /* The topmost of AMD's own bridges faces the slot, and errors land on the bridges. */
    _cleanup_free_ char *slot = xstrdup(path), *port = path_dirname(slot);
    int r;
    for (add_errors(slot, link); (r = sysfs_read_u64(&vendor, "%s/vendor", port)) >= 0;
         replace_string(&port, path_dirname(port))) {
        add_errors(port, link);
        if (!is_on_package(port, vendor))
            break;
        replace_string(&slot, xstrdup(port));
    }
    if (r < 0 && streq(slot, path))
        return 0;

    link->lanes = read_lanes(slot, "current");
    link->deci_gts = read_speed(slot, "current");
    link->max_lanes = read_lanes(slot, "max");
    link->max_deci_gts = read_speed(slot, "max");
    /* A narrow or slow slot is how the node was built, and no fault. */
    link->max_lanes = smaller_known(link->max_lanes, read_lanes(port, "max") ?: link->max_lanes);
    link->max_deci_gts =
        smaller_known(link->max_deci_gts, read_speed(port, "max") ?: link->max_deci_gts);
    if (link->lanes >= link->max_lanes && link->deci_gts >= link->max_deci_gts)
        return 0;

    /* The link may only be resting, so ask the firmware for the load. That may just have begun, so
     * the link is then read again. */
    sysfs_read_u64(&link->busy_percent, PCI_DEVICES "/%s/gpu_busy_percent", address);
    link->lanes = read_lanes(slot, "current");
    link->deci_gts = read_speed(slot, "current");
    return 0;
}

const struct probe probe_gpu_link = {
    .name = "gpu-link",
    .per = PER_GPU,
    .rounds = 3,
    .touches_gpu = true,
    .observe = observe,
};
