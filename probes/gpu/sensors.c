/* gpu_metrics and hwmon. Each live value is a message to the GPU's power firmware. */
#include "probes/gpu/hwmon.h"
#include "probes/probe.h"

#define HWMON_CHANNELS_MAX 8

/* Dead firmware keeps a reader for 2 s, unkillably, so after one such answer we ask no more. */
static bool is_fatal(int error) {
    return error == -ETIME || error == -EREMOTEIO || error == -EHWPOISON;
}

static void read_metrics(const char *address, struct gpu_sensor_facts *sensors) {
    uint8_t table[ATTRIBUTE_SIZE];
    int length = sysfs_read_bytes(table, sizeof(table), PCI_DEVICES "/%s/gpu_metrics", address);
    int r = metrics_decode(table, (size_t)MAX(length, 0), &sensors->metrics);

    sensors->metrics_error = length < 0 ? length : length == 0 ? -ENODATA : r;
}

static uint32_t read_limit(const char *hwmon, unsigned channel, const char *name) {
    uint64_t millidegrees = 0;

    sysfs_read_u64(&millidegrees, "%s/temp%u_%s", hwmon, channel, name);
    return (uint32_t)(millidegrees / 1000);
}

/* The table has the same temperatures, and spares a working GPU's firmware two questions. A sensor
 * that has failed is still asked. */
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

static int observe(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    struct gpu_sensor_facts *sensors = facts;
    char hwmon[HWMON_PATH_SIZE];
    uint64_t microwatts, percent;

    sensors->asleep = gpu_is_asleep(address);
    if (sensors->asleep)
        return 0;
    read_metrics(address, sensors);
    sensors->watts = sensors->metrics.values[METRIC_WATTS];
    /* A new part may bring a new table, and a wedged GPU shows only by being busy. */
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
    .observe = observe,
};
