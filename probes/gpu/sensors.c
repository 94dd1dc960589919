/* Probes of a GPU's temperatures, power and tuning, from gpu_metrics and hwmon. Each live value
 * costs a message to the GPU's power firmware, so these probes stay off the started hook's path. */

#include "probes/gpu/sensors.h"

#include "probes/facts.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

int hwmon_find(const char *address, char ret[static HWMON_PATH_SIZE]) {
    _cleanup_closedir_ DIR *folders = NULL;
    int r = sysfs_open_directory(&folders, PCI_DEVICES "/%s/hwmon", address);
    const char *name = r < 0 ? NULL : directory_next(folders);

    if (!name)
        return r < 0 ? r : -ENOENT;
    print_string(ret, HWMON_PATH_SIZE, PCI_DEVICES "/%s/hwmon/%s", address, name);
    return 0;
}

#define HWMON_CHANNELS_MAX 8

/* Dead firmware keeps a reader for 2 s, unkillably, so after one such answer we ask no more. */
static bool is_fatal(int error) {
    return error == -ETIME || error == -EREMOTEIO || error == -EHWPOISON;
}

static void read_metrics(const char *address, struct gpu_sensor_facts *sensors) {
    uint8_t table[ATTRIBUTE_SIZE];
    int length = sysfs_read_bytes(table, sizeof(table), PCI_DEVICES "/%s/gpu_metrics", address);
    int r = metrics_decode(table, (size_t)MAX(length, 0), &sensors->metrics);

    if (length == 0)
        r = -ENODATA;
    sensors->metrics_error = length < 0 ? length : r;
}

static uint32_t read_limit(const char *hwmon, unsigned channel, const char *name) {
    uint64_t millidegrees = 0;

    sysfs_read_u64(&millidegrees, "%s/temp%u_%s", hwmon, channel, name);
    return (uint32_t)(millidegrees / 1000);
}

/* gpu_metrics has the same temperatures as hwmon, so taking them from there saves a working GPU's
 * firmware two questions. A sensor that has failed is still asked. */
static bool may_take_from_table(const struct subject *subject, const struct metrics *metrics,
                                size_t kind) {
    const struct gpu_sensor_facts *last = facts_gpu_sensors(subject);
    uint64_t busy = metrics->values[METRIC_BUSY_PERCENT],
             celsius = metrics->values[METRIC_EDGE_CELSIUS + kind];

    return busy > 0 && busy <= 100 && celsius > 0 && celsius != METRIC_ABSENT && last &&
           last->temperatures[kind].error == 0 && last->temperatures[kind].celsius > 0 &&
           gpu_has_job(subject->world, subject->gpu, job_runs_steps);
}

/* Channel numbers differ between parts: MI300 has no edge sensor, and APUs have no other. */
static void find_channels(const char *hwmon, unsigned channels[static TEMPERATURE_COUNT]) {
    for (unsigned channel = 1; channel <= HWMON_CHANNELS_MAX; channel++) {
        char label[16];

        if (sysfs_read(label, sizeof(label), "%s/temp%u_label", hwmon, channel) < 0)
            continue;
        for (size_t kind = 0; kind < TEMPERATURE_COUNT; kind++)
            if (streq(label, temperature_name(kind)))
                channels[kind] = channel;
    }
}

/* Returns the error after which the firmware must not be asked again, or 0. */
static int read_temperatures(const struct subject *subject, const char *hwmon,
                             struct gpu_sensor_facts *sensors) {
    int fatal_error = is_fatal(sensors->metrics_error) ? sensors->metrics_error : 0;
    unsigned channels[TEMPERATURE_COUNT] = {0};

    find_channels(hwmon, channels);
    for (size_t kind = 0; kind < TEMPERATURE_COUNT; kind++) {
        struct temperature *temperature = &sensors->temperatures[kind];
        uint64_t millidegrees = 0;

        if (!channels[kind])
            continue;
        *temperature = (struct temperature){
            .throttle_celsius = read_limit(hwmon, channels[kind], "crit"),
            .shutdown_celsius = read_limit(hwmon, channels[kind], "emergency"),
        };
        if (may_take_from_table(subject, &sensors->metrics, kind))
            millidegrees = sensors->metrics.values[METRIC_EDGE_CELSIUS + kind] * 1000;
        else
            temperature->error =
                fatal_error
                    ?: sysfs_read_u64(&millidegrees, "%s/temp%u_input", hwmon, channels[kind]);
        temperature->celsius = (uint32_t)MIN(millidegrees / 1000, UINT32_MAX);
        fatal_error = is_fatal(temperature->error) ? temperature->error : 0;
    }
    return fatal_error;
}

static int observe_sensors(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    struct gpu_sensor_facts *sensors = facts;
    char hwmon[HWMON_PATH_SIZE];
    uint64_t microwatts, percent;

    sensors->asleep = gpu_is_asleep(address);
    if (sensors->asleep)
        return 0;
    read_metrics(address, sensors);
    sensors->watts = sensors->metrics.values[METRIC_WATTS];
    /* A wedged GPU shows only by being busy, so that is read even if the table's version is
     * unknown. */
    if (sensors->metrics_error == -EPROTONOSUPPORT &&
        sysfs_read_u64(&percent, PCI_DEVICES "/%s/gpu_busy_percent", address) >= 0)
        sensors->metrics.values[METRIC_BUSY_PERCENT] = percent;
    FOR_EACH(temperature, sensors->temperatures, TEMPERATURE_COUNT)
        temperature->error = -ENOENT;
    if (hwmon_find(address, hwmon) < 0 || read_temperatures(subject, hwmon, sensors) < 0)
        return 0;
    if (sensors->watts == METRIC_ABSENT &&
        (sysfs_read_u64(&microwatts, "%s/power1_input", hwmon) >= 0 ||
         sysfs_read_u64(&microwatts, "%s/power1_average", hwmon) >= 0))
        sensors->watts = microwatts / 1000000;
    return 0;
}

const struct probe probe_gpu_sensors = {
    .name = "gpu-sensors",
    .per = PER_GPU,
    .rounds = 1,
    .touches_gpu = true,
    .observe = observe_sensors,
};

static int read_watts(const char *hwmon, const char *name, uint32_t *ret) {
    uint64_t microwatts = 0;
    int r = sysfs_read_u64(&microwatts, "%s/%s", hwmon, name);

    *ret = (uint32_t)(microwatts / 1000000);
    return is_unsupported(r) ? 0 : r;
}

/* Reads the settings that live in the driver, and so outlive the job that made them. */
static int observe_tuning(const struct subject *subject, void *facts) {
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
    .observe = observe_tuning,
};
