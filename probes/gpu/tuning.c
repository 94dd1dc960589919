/* Settings that live in the driver, and so outlive the job that made them. */
#include "probes/gpu/hwmon.h"
#include "probes/probe.h"

static int read_watts(const char *hwmon, const char *name, uint32_t *ret) {
    uint64_t microwatts = 0;
    int r = sysfs_read_u64(&microwatts, "%s/%s", hwmon, name);

    *ret = (uint32_t)(microwatts / 1000000);
    return is_unsupported(r) ? 0 : r;
}

static int observe(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    struct gpu_tuning_facts *tuning = facts;
    char hwmon[HWMON_PATH_SIZE];

    if (gpu_is_asleep(address))
        return 0;

    int r = sysfs_read(tuning->level, sizeof(tuning->level),
                       PCI_DEVICES "/%s/power_dpm_force_performance_level", address);
    if (r < 0 && !is_unsupported(r))
        return r;
    if (hwmon_find(address, hwmon) < 0)
        return 0;
    r = read_watts(hwmon, "power1_cap", &tuning->cap_watts);
    return r < 0 ? r : read_watts(hwmon, "power1_cap_default", &tuning->default_cap_watts);
}

const struct probe probe_gpu_tuning = {
    .name = "gpu-tuning",
    .per = PER_GPU,
    .rounds = 6,
    .idle_only = true,
    .touches_gpu = true,
    .observe = observe,
};
