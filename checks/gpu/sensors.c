/* gpu.sensors: heat, throttling, and whether the telemetry is alive. A GPU gets one finding, so
 * each report_*() function returns whether it has made one, and judge() tries the gravest first. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/gpu/activity.h"
#include "checks/ledger.h"
#include "common/file.h"

/* Wild samples happen: 2112 C has been read from a healthy MI350X. */
#define PLAUSIBLE_CELSIUS 150
/* A virtual function's limits read 0. It gets this one, the highest that AMD gives for MI300. */
#define DEFAULT_THROTTLE_CELSIUS 105
/* A die cools within a second or two of its job's end. */
#define COOLING_USEC (2 * USEC_PER_SEC)
/* The driver caches gpu_metrics for 5 ms at most. */
#define TABLE_USEC (10 * USEC_PER_MSEC)
#define STALL_USEC (2 * USEC_PER_SEC)
#define GUEST_STALL_USEC (10 * USEC_PER_SEC)
#define WEDGED_PERCENT 95
#define WEDGED_USEC (5 * USEC_PER_SEC)
/* Busy parts run above 1000 MHz even at their power cap. */
#define BUSY_PERCENT 90
#define CRAWL_MHZ 500
#define PROCHOT_BITS (BIT(46) | BIT(47))
/* A part that is this far below its limit is not throttled for its heat. */
#define COOL_MARGIN_CELSIUS 30
#define PLAUSIBLE_WATTS 5000
#define SOURCE_COUNT (TEMPERATURE_COUNT + 1)

/* Returns the error of one source of telemetry, or 0. The sources are the temperatures and then
 * gpu_metrics. Zero degrees counts as an error, since the driver reports that while a fatal error
 * is pending. */
static int source_error(const struct gpu_sensor_facts *sensors, size_t source) {
    if (source == TEMPERATURE_COUNT)
        return sensors->metrics_error == -EPROTONOSUPPORT ? 0 : sensors->metrics_error;
    if (sensors->temperatures[source].error)
        return sensors->temperatures[source].error;
    return sensors->temperatures[source].celsius == 0 ? -ERANGE : 0;
}

static const char *source_name(size_t source) {
    return source == TEMPERATURE_COUNT ? "gpu_metrics" : temperature_name(source);
}

static const char *source_error_text(int error) {
    if (error == -ERANGE)
        return "it reads 0";
    return error == -ENODATA ? "it is empty" : error_text(error);
}

static bool works_on_a_sibling(const struct subject *subject, size_t source) {
    FOR_EACH(gpu, subject->world->gpus, subject->world->n_gpus) {
        struct subject sibling = subject_of_gpu(subject->world, gpu);
        const struct gpu_sensor_facts *sensors = facts_gpu_sensors(&sibling);

        if (gpu->device_id == subject->gpu->device_id && sensors && !sensors->asleep &&
            source_error(sensors, source) == 0)
            return true;
    }
    return false;
}

static void report_dead(const struct subject *subject, struct finding *finding) {
    finding->may_pass = true;
    finding->cure = CURE_RESET;
    finding->confirm_usec = COOLING_USEC;
    finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    finding->points_at_hardware = true;
    finding_advise(
        finding,
        "The GPU's power firmware may be dead. If it stays so, reboot. " POWER_CYCLE_ADVICE);
}

static bool report_silence(const struct subject *subject, struct findings *findings) {
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);

    for (size_t source = 0; source < SOURCE_COUNT; source++) {
        int error = source_error(sensors, source);
        bool worked = ledger_best(subject, source_name(source), error == 0);
        /* The driver gives these errors during a reset, so they prove nothing by themselves. */
        bool resetting = error == -EPERM || error == -EBUSY;

        if (error == 0)
            continue;
        /* The second die of an MI250 lacks some of the first one's files. */
        if (worked ||
            (!resetting && !is_unsupported(error) && works_on_a_sibling(subject, source))) {
            report_dead(subject,
                        REPORT(findings, subject, STATUS_FAIL,
                               "its %s sensor %s, but gives nothing: %s", source_name(source),
                               worked ? "used to work" : "works on the other GPUs",
                               source_error_text(error)));
            return true;
        }
        if (!is_unsupported(error) && error != -ERANGE) {
            REPORT(findings, subject, STATUS_UNKNOWN, "cannot read its %s sensor: %s",
                   source_name(source), source_error_text(error));
            return true;
        }
    }

    return false;
}

/* Returns how long the firmware's clock has stood still, or USEC_NEVER if that proves nothing, as
 * on a Radeon, whose firmware may rest. The other clock in gpu_metrics is the host's, and is of no
 * use here. */
static uint64_t frozen_usec(const struct subject *subject) {
    const struct metrics *metrics = &facts_gpu_sensors(subject)->metrics;

    if (metrics->values[METRIC_FIRMWARE_TIME] == METRIC_ABSENT || metrics->revision <= 3)
        return USEC_NEVER;
    return ledger_stalled_usec(subject, "firmware time", metrics->values[METRIC_FIRMWARE_TIME],
                               subject_sample(subject, PROBE_gpu_sensors)->started_usec);
}

/* A guest's table comes from its host, which renews it less often. */
static uint64_t frozen_limit_usec(const struct subject *subject) {
    return gpu_is_virtual(subject->gpu->device_id) ? GUEST_STALL_USEC : STALL_USEC;
}

static bool report_frozen(const struct subject *subject, struct findings *findings) {
    uint64_t usec = frozen_usec(subject);

    if (usec == USEC_NEVER || usec < frozen_limit_usec(subject))
        return false;
    report_dead(subject,
                REPORT(findings, subject, STATUS_FAIL,
                       "its telemetry is frozen: the firmware's clock has stood still for over %s",
                       DURATION(frozen_limit_usec(subject))));
    return true;
}

static bool is_crawling(const uint64_t *metrics) {
    return metrics[METRIC_BUSY_PERCENT] != METRIC_ABSENT &&
           metrics[METRIC_BUSY_PERCENT] >= BUSY_PERCENT && metrics[METRIC_CLOCK_MHZ] > 0 &&
           metrics[METRIC_CLOCK_MHZ] < CRAWL_MHZ;
}

/* Work without a process is a wedged engine. A graphics client has no record in KFD, but VRAM. */
static bool report_busy_for_nobody(const struct subject *subject, struct findings *findings) {
    const struct gpu_vram_facts *vram = facts_gpu_vram(subject);
    uint64_t busy = gpu_busy_percent(subject);

    if (busy == METRIC_ABSENT || busy < WEDGED_PERCENT || !facts_holders(subject) ||
        gpu_find_holder(subject, holding_can_work) || gpu_has_own_job(subject, job_runs_steps) ||
        gpu_is_under_test(subject->world, subject->gpu) || !vram)
        return false;
    /* Only a GPU that can draw has small graphics clients. */
    if (gpu_can_draw(subject) && (vram->used_bytes >= IDLE_VRAM_BYTES ||
                                  gpu_has_job(subject->world, subject->gpu, job_runs_steps)))
        return false;

    struct finding *finding = REPORT(findings, subject, STATUS_FAIL,
                                     "it is %" PRIu64 "%% busy, and no process uses it", busy);
    if (is_crawling(facts_gpu_sensors(subject)->metrics.values))
        finding_reword(finding, "%s; its clock is at only %" PRIu64 " MHz", finding->message,
                       facts_gpu_sensors(subject)->metrics.values[METRIC_CLOCK_MHZ]);
    finding->may_pass = true;
    finding->provisional = gpu_has_job(subject->world, subject->gpu, job_is_ending);
    finding->confirm_usec = WEDGED_USEC;
    finding->cure = CURE_RESET;
    finding->latch_after_usec = subject->settings->daemon.latch_after_usec;
    finding_advise(finding, "It is wedged. If it stays so, reboot. " POWER_CYCLE_ADVICE);
    return true;
}

/* Returns the hotter of the readings in hwmon and gpu_metrics, or 0 if neither is believable. */
static uint64_t celsius_of(const struct gpu_sensor_facts *sensors, size_t kind) {
    uint64_t by_hwmon = sensors->temperatures[kind].celsius,
             by_metrics = sensors->metrics.values[METRIC_EDGE_CELSIUS + kind];

    return MAX(by_hwmon <= PLAUSIBLE_CELSIUS ? by_hwmon : 0,
               by_metrics <= PLAUSIBLE_CELSIUS ? by_metrics : 0);
}

/* A job that waits in one of our hooks puts no load on the GPU. */
static bool is_under_load(const struct subject *subject) {
    uint64_t busy = facts_gpu_sensors(subject)->metrics.values[METRIC_BUSY_PERCENT];

    return (busy != METRIC_ABSENT && busy >= BUSY_PERCENT / 2) ||
           gpu_has_job(subject->world, subject->gpu, job_runs_steps);
}

/* The readings before these are hwmon's temperatures. */
enum reading {
    READING_TABLE_CELSIUS = TEMPERATURE_COUNT,
    READING_WATTS,
    READING_BUSY,
};

#define READINGS_OF_HEAT (BIT(READING_WATTS) - 1)

/* Returns a mask of the readings that are believable. */
static uint64_t list_sound_readings(const struct gpu_sensor_facts *sensors) {
    const uint64_t *values = sensors->metrics.values;
    uint64_t sound = 0;

    for (size_t kind = 0; kind < TEMPERATURE_COUNT; kind++) {
        if (source_error(sensors, kind) == 0 &&
            sensors->temperatures[kind].celsius <= PLAUSIBLE_CELSIUS)
            sound |= BIT(kind);
        if (values[METRIC_EDGE_CELSIUS + kind] > 0 &&
            values[METRIC_EDGE_CELSIUS + kind] <= PLAUSIBLE_CELSIUS)
            sound |= BIT(READING_TABLE_CELSIUS);
    }
    sound |= sensors->watts <= PLAUSIBLE_WATTS ? BIT(READING_WATTS) : 0;
    sound |= values[METRIC_BUSY_PERCENT] <= 100 ? BIT(READING_BUSY) : 0;
    return sound;
}

/* Returns a mask of the readings that were believable earlier in this boot, but in neither of the
 * last two samples. */
static uint64_t list_spoilt_readings(const struct subject *subject) {
    const struct gpu_sensor_facts *before =
        subject_sample(subject, PROBE_gpu_sensors)->earlier_facts;
    uint64_t sound = list_sound_readings(facts_gpu_sensors(subject)),
             spoilt = ledger_seen(subject, "sound readings", sound) & ~sound;

    return before && !before->asleep ? spoilt & ~list_sound_readings(before) : 0;
}

/* A single sensor can break on a GPU that works, which is a warning. If no temperature is left, the
 * firmware is dead. */
static bool report_nonsense(const struct subject *subject, enum status wanted,
                            struct findings *findings) {
    static const char *const names[] = {[READING_TABLE_CELSIUS] = "gpu_metrics",
                                        [READING_WATTS] = "power",
                                        [READING_BUSY] = "load"};
    uint64_t spoilt = list_spoilt_readings(subject);
    bool is_dead = (spoilt & READINGS_OF_HEAT) &&
                   !(list_sound_readings(facts_gpu_sensors(subject)) & READINGS_OF_HEAT);

    if (!spoilt || wanted != (is_dead ? STATUS_FAIL : STATUS_WARN))
        return false;

    size_t first = (size_t)__builtin_ctzll(spoilt);
    struct finding *finding =
        REPORT(findings, subject, wanted, "its %s sensor used to work, but now reads nonsense",
               first < TEMPERATURE_COUNT ? temperature_name(first) : names[first]);
    if (is_dead)
        report_dead(subject, finding);
    else
        finding_advise(finding, "The sensor or its firmware has failed. Reboot when convenient.");
    return true;
}

static bool report_heat(const struct subject *subject, enum status wanted,
                        struct findings *findings) {
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);
    bool idle = !is_under_load(subject);

    for (size_t kind = 0; kind < TEMPERATURE_COUNT; kind++) {
        const struct temperature *limits = &sensors->temperatures[kind];
        uint64_t celsius = celsius_of(sensors, kind),
                 throttle = limits->throttle_celsius ?: DEFAULT_THROTTLE_CELSIUS;
        bool critical = limits->shutdown_celsius && celsius >= limits->shutdown_celsius;

        if ((celsius < throttle && !critical) ||
            wanted != (critical || idle ? STATUS_FAIL : STATUS_WARN))
            continue;

        struct finding *finding = REPORT(
            findings, subject, wanted, "%s is at %" PRIu64 " C%s, and it %s at %" PRIu64 " C",
            temperature_name(kind), celsius, idle ? " while idle" : "",
            critical ? "shuts down" : "throttles", critical ? limits->shutdown_celsius : throttle);
        finding->may_pass = true;
        finding->provisional =
            !critical && gpu_has_job(subject->world, subject->gpu, job_is_ending);
        finding->confirm_usec = COOLING_USEC;
        finding_advise(finding, "Check the node's fans, airflow or coolant.");
        return true;
    }
    return false;
}

static bool is_cool(const struct gpu_sensor_facts *sensors) {
    uint64_t hottest = 0;

    for (size_t kind = 0; kind < TEMPERATURE_COUNT; kind++) {
        hottest = MAX(hottest, celsius_of(sensors, kind));
        if (celsius_of(sensors, kind) + COOL_MARGIN_CELSIUS >
            (sensors->temperatures[kind].throttle_celsius ?: DEFAULT_THROTTLE_CELSIUS))
            return false;
    }
    return hottest > 0;
}

/* Throttling at the power cap is normal under load, and is left out. */
static uint64_t throttled_percent(const struct gpu_sensor_facts *sensors, const uint64_t *before,
                                  const char **ret_cause) {
    static const char *const causes[] = {"PROCHOT", "the die's heat", "the regulator's heat",
                                         "the memory's heat"};
    const uint64_t *now = sensors->metrics.values;
    uint64_t worst = 0;

    if (now[METRIC_THROTTLE_BITS] != METRIC_ABSENT &&
        (now[METRIC_THROTTLE_BITS] & before[METRIC_THROTTLE_BITS] & PROCHOT_BITS)) {
        *ret_cause = causes[0];
        return 100;
    }
    if (now[METRIC_TICKS] == METRIC_ABSENT || now[METRIC_TICKS] <= before[METRIC_TICKS])
        return 0;
    for (size_t i = 0; i < ELEMENTSOF(causes); i++) {
        size_t metric = METRIC_PROCHOT_TICKS + i;
        uint64_t percent =
            now[metric] == METRIC_ABSENT || now[metric] < before[metric]
                ? 0
                : 100 * (now[metric] - before[metric]) / (now[METRIC_TICKS] - before[METRIC_TICKS]);

        /* Under AMD's driver 6.10.5 the counts of heat rise with every tick, even at 42 C. */
        if (metric != METRIC_PROCHOT_TICKS && percent >= 100 && is_cool(sensors))
            continue;
        if (percent > worst ||
            (!worst && now[metric] != METRIC_ABSENT && now[metric] > before[metric])) {
            worst = MIN(percent, 100);
            *ret_cause = causes[i];
        }
    }
    return worst;
}

/* The cap is enforced on an average, so single readings do pass it. */
static bool is_over_cap(const struct gpu_sensor_facts *sensors,
                        const struct gpu_tuning_facts *tuning) {
    return tuning && tuning->cap_watts && sensors->watts != METRIC_ABSENT &&
           sensors->watts > tuning->cap_watts * UINT64_C(5) / 4;
}

/* Each kind of slowness must show in two samples in a row. */
static bool report_slowness(const struct subject *subject, struct findings *findings) {
    const struct gpu_sensor_facts *now = facts_gpu_sensors(subject),
                                  *before =
                                      subject_sample(subject, PROBE_gpu_sensors)->earlier_facts;
    const struct gpu_tuning_facts *tuning = facts_gpu_tuning(subject);
    const char *cause = "";

    if (!before || before->asleep)
        return false;

    uint64_t percent = throttled_percent(now, before->metrics.values, &cause);
    if (percent > subject->settings->sensors.throttled_percent)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "throttled for %" PRIu64 "%% of the time by %s", percent, cause),
                       "Check the node's cooling and power supplies.");
    else if (is_crawling(now->metrics.values) && is_crawling(before->metrics.values))
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "busy, but its clock is at only %" PRIu64 " MHz",
                              now->metrics.values[METRIC_CLOCK_MHZ]),
                       "See gpu.tuning, and check the node's power supplies.");
    else if (is_over_cap(now, tuning) && is_over_cap(before, tuning))
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "it draws %" PRIu64 " W, well above its cap of %u W", now->watts,
                              tuning->cap_watts),
                       "Its power firmware is not holding the cap. Reboot when convenient.");
    else
        return false;
    return true;
}

/* Returns how soon a further sample could show a fault that this sample only hints at, or 0 if
 * there is no hint. */
static uint64_t second_look_usec(const struct subject *subject) {
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject),
                                  *before =
                                      subject_sample(subject, PROBE_gpu_sensors)->earlier_facts;
    const uint64_t *values = sensors->metrics.values,
                   never_throttled[METRIC_COUNT] = {[METRIC_THROTTLE_BITS] = PROCHOT_BITS};
    uint64_t frozen = frozen_usec(subject);
    const char *cause = NULL;

    if (before)
        return frozen > 0 && frozen != USEC_NEVER ? frozen_limit_usec(subject) : 0;
    throttled_percent(sensors, never_throttled, &cause);
    if (cause || is_crawling(values) || is_over_cap(sensors, facts_gpu_tuning(subject)))
        return SECOND_LOOK_USEC;
    return frozen == 0 ? TABLE_USEC : 0;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(subject);
    _cleanup_text_ struct text summary = {0};

    if (sensors->asleep) {
        REPORT(findings, subject, STATUS_SKIP, "asleep, and reading its sensors would wake it");
        return;
    }
    if (report_heat(subject, STATUS_FAIL, findings) || report_silence(subject, findings) ||
        report_nonsense(subject, STATUS_FAIL, findings) || report_frozen(subject, findings) ||
        report_busy_for_nobody(subject, findings) || report_heat(subject, STATUS_WARN, findings) ||
        report_nonsense(subject, STATUS_WARN, findings) || report_slowness(subject, findings))
        return;

    for (size_t kind = 0; kind < TEMPERATURE_COUNT; kind++)
        if (celsius_of(sensors, kind))
            text_join(&summary, ", ", "%s %" PRIu64 " C", temperature_name(kind),
                      celsius_of(sensors, kind));
    if (sensors->watts != METRIC_ABSENT)
        text_join(&summary, ", ", "%" PRIu64 " W", sensors->watts);
    REPORT(findings, subject, summary.length ? STATUS_OK : STATUS_SKIP, "%s",
           summary.length ? summary.data : "this GPU shows no sensors")
        ->second_look_usec = second_look_usec(subject);
}

const struct check check_gpu_sensors = {
    .manual =
        {
            .summary = "The GPU is cool enough and not held back, and its telemetry is alive.",
            .reads = "hwmon and `gpu_metrics` 1.3 to 1.9, in every round, also during jobs. It "
                     "leaves out a sensor that the part never had, and a reading above 150 C. A "
                     "sleeping Radeon is not woken.",
            .limits = "Warns at the GPU's own throttling temperature, or fails there if the GPU is "
                      "idle. Fails at its shutdown temperature. Fails if a sensor freezes or gives "
                      "nothing, although it worked before or works on another GPU of that model. "
                      "Fails if the GPU stays fully busy for 5 s with no process on it. Warns "
                      "above `[sensors] throttled_percent`, of a busy GPU below 500 MHz, and of a "
                      "power draw 25% above the cap. Warns if a reading is nonsense in two "
                      "samples, and fails if that leaves no temperature. It ignores a cool GPU's "
                      "claim to be throttled for heat all the time.",
            .clears = "By itself, when it cools; a job waits for that. Dead telemetry and a wedged "
                      "GPU are latched "
                      "after `[daemon] latch_after`.",
            .action =
                "Check the cooling. Otherwise reboot, and if that does not cure it, power-cycle.",
        },
    .per = PER_GPU,
    .traits = TRAIT_OF_GPUS | TRAIT_MUST_ANSWER,
    .needs = PROBE_BIT(gpu_sensors),
    .uses = PROBE_BIT(gpu_tuning) | PROBE_BIT(holders) | PROBE_BIT(gpu_vram),
    .judge = judge,
};
