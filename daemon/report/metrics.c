#include "daemon/report/metrics.h"

#include "common/file.h"
#include "common/product.h"
#include "common/unicode.h"
#include "node/view/job-variables.h"

#define PREFIX "runner_health_"
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Each metric's name, type and help. A row without a type continues the histogram above it. */
/* clang-format off */
#define FAMILY_LIST(X) \
    X(info, "gauge", "The daemon's version and mode, and the node's driver and ROCm.") \
    X(last_check_timestamp_seconds, "gauge", "When these values were current.") \
    X(config_ok, "gauge", \
      "Whether the settings in force are those of the config files, as last read.") \
    X(node_healthy, "gauge", "Whether the node's verdict is healthy.") \
    X(node_unhealthy_since_timestamp_seconds, "gauge", \
      "Since when it is unhealthy, and for which check.") \
    X(node_held, "gauge", "Whether an operator holds the whole node.") \
    X(latched, "gauge", \
      "Whether it has a fault that will not pass without a person or a reboot.") \
    X(health_socket_polled, "gauge", \
      "Whether the device plugin asks us which GPUs to withhold.") \
    X(gpus_unguarded, "gauge", \
      "GPUs that should get no pod, and that neither the device plugin nor a taint keeps from one.") \
    X(drain_given_up, "gauge", \
      "Set while a fault is not repaired, since the node could not be drained in time.") \
    X(brake_engaged, "gauge", \
      "Whether its fault only warns, since too many other nodes are out.") \
    X(check_status, "gauge", "A check's worst finding: 0 ok, 1 warn, 2 unknown, 3 fail.") \
    X(findings, "gauge", "Findings that are not ok.") \
    X(gpu_healthy, "gauge", "Whether no finding on this GPU, or on all, fails.") \
    X(gpu_in_service, "gauge", "Whether it can be given a job, or in observe mode could be.") \
    X(gpu_held, "gauge", "1 for each GPU that an operator holds.") \
    X(gpu_vram_used_bytes, "gauge", "VRAM in use.") \
    X(gpu_vram_size_bytes, "gauge", "VRAM in all.") \
    X(gpu_temperature_celsius, "gauge", "The hottest of its sensors.") \
    X(gpu_test_passed, "gauge", "Whether it passed its latest built-in test.") \
    X(gpu_test_timestamp_seconds, "gauge", "When that test began.") \
    X(runners, "gauge", "Runners: 1 for each name, and more under (pods) and (others).") \
    X(runners_healthy, "gauge", "Those whose verdict is healthy.") \
    X(runners_busy, "gauge", "Those that have a job.") \
    X(runners_out, "gauge", "Those that are out of service, or in observe mode would be.") \
    X(runners_suspect, "gauge", "Those that keep failing jobs which their siblings pass.") \
    X(out_since_timestamp_seconds, "gauge", \
      "Since when a runner is out, and for which check.") \
    X(orchestrator_up, "gauge", "Whether our last dealing with it succeeded.") \
    X(jobs_total, "counter", "Jobs that have ended, by outcome. Refusals are among them.") \
    X(job_results_total, "counter", "Jobs that have ended, by runner and result.") \
    X(gpu_job_results_total, "counter", \
      "Jobs that have ended, by result, counted for each GPU that they were given.") \
    X(cleanups_total, "counter", "Leftovers, by remedy and by what was done.") \
    X(out_of_service_seconds_total, "counter", \
      "The time for which runners were out, by cause.") \
    X(faults_caught_total, "counter", \
      "Times that a fault took a runner out, and cost no job.") \
    X(hook_duration_seconds, "histogram", "From a hook's call to our answer.") \
    X(hook_duration_seconds_bucket, NULL, NULL) \
    X(hook_duration_seconds_sum, NULL, NULL) \
    X(hook_duration_seconds_count, NULL, NULL)
/* clang-format on */

#define FAMILY_ENUMERATOR(name, type, help) FAMILY_##name,
enum family_id {
    FAMILY_LIST(FAMILY_ENUMERATOR) FAMILY_COUNT
};

#define FAMILY_ROW(name, type, help) {#name, (type), (help)},
static const struct { const char *name, *type, *help; } table[] = {FAMILY_LIST(FAMILY_ROW)};

struct series {
    char *labels; /* as they are printed between the braces */
    double value;
};

struct family {
    struct series *items;
    size_t count;
};

struct metric_set {
    struct family families[FAMILY_COUNT];
};

static const uint64_t buckets_msec[] = {5, 10, 25, 100, 500, 2500, 10000, 60000};

struct metric_set *metrics_new(void) {
    return xcalloc(1, sizeof(struct metric_set));
}

void metrics_free(struct metric_set *metrics) {
    FOR_EACH(family, metrics->families, FAMILY_COUNT) {
        FOR_EACH(series, family->items, family->count)
            free(series->labels);
        free(family->items);
    }
    free(metrics);
}

/* `labels` holds names and values in turn, and may be NULL. */
static char *format_labels(const char *const *labels) {
    struct text text = {0};

    for (; labels && *labels; labels += 2) {
        _cleanup_free_ char *value = unicode_clean(xstrdup(labels[1] ?: ""));

        text_join(&text, ",", "%s=\"", labels[0]);
        for (const char *letter = value; *letter; letter++)
            text_addf(&text, "%s%c", *letter == '"' || *letter == '\\' ? "\\" : "", *letter);
        text_addf(&text, "\"");
    }
    return text_take(&text);
}

/* Finds the series with these labels, or starts it at 0. Prometheus would reject the whole text if
 * a series came twice. */
static struct series *expect_series(struct metric_set *metrics, enum family_id metric,
                                    const char *const *labels) {
    struct family *family = &metrics->families[metric];
    _cleanup_free_ char *formatted = format_labels(labels);

    FOR_EACH(series, family->items, family->count)
        if (streq(series->labels, formatted))
            return series;

    struct series *series = ARRAY_APPEND(family->items, family->count);
    series->labels = TAKE_PTR(formatted);
    return series;
}

static void add(struct metric_set *metrics, enum family_id metric, const char *const *labels,
                double amount) {
    expect_series(metrics, metric, labels)->value += amount;
}

/* Only a runner with a section in root's config has series of its own. Pods come and go with each
 * job, and any user can make up a runner, so their names would make series without limit. */
static const char *series_name(const struct runner *runner) {
    return runner->section ? runner->name : runner_category(runner);
}

void metrics_count_job(struct metric_set *counters, const struct runner *runner,
                       const struct job_record *job) {
    const char *name = series_name(runner), *result = job_result_name(job->result);

    add(counters, FAMILY_jobs_total,
        LABELS("runner", name, "outcome", job_outcome_name(job->outcome)), 1);
    add(counters, FAMILY_job_results_total, LABELS("runner", name, "result", result), 1);
    FOR_EACH(gpu, job->gpus, job->n_gpus)
        add(counters, FAMILY_gpu_job_results_total, LABELS("gpu", gpu->address, "result", result),
            1);
}

/* Counters start at 0, because Prometheus sees no increase in one that first appears at 1. */
static void start_results(struct metric_set *counters, enum family_id metric, const char *label,
                          const char *value) {
    for (enum job_result result = 0; result < JOB_RESULT_COUNT; result++)
        add(counters, metric, LABELS(label, value, "result", job_result_name(result)), 0);
}

void metrics_count_cleanup(struct metric_set *counters, const char *remedy, const char *action) {
    add(counters, FAMILY_cleanups_total, LABELS("remedy", remedy, "action", action), 1);
}

void metrics_count_outage(struct metric_set *counters, const struct runner *runner,
                          const char *check, uint64_t usec) {
    add(counters, FAMILY_out_of_service_seconds_total,
        LABELS("runner", series_name(runner), "check", check), (double)usec / USEC_PER_SEC);
}

void metrics_count_caught_fault(struct metric_set *counters) {
    add(counters, FAMILY_faults_caught_total, NULL, 1);
}

static void add_to_histogram(struct metric_set *counters, const char *hook, uint64_t usec,
                             double count) {
    FOR_EACH(limit_msec, buckets_msec, ELEMENTSOF(buckets_msec)) {
        char limit[16];

        PRINT_STRING(limit, "%g", (double)*limit_msec / 1000);
        add(counters, FAMILY_hook_duration_seconds_bucket, LABELS("hook", hook, "le", limit),
            usec <= *limit_msec * USEC_PER_MSEC ? count : 0);
    }
    add(counters, FAMILY_hook_duration_seconds_bucket, LABELS("hook", hook, "le", "+Inf"), count);
    add(counters, FAMILY_hook_duration_seconds_sum, LABELS("hook", hook),
        (double)usec / USEC_PER_SEC);
    add(counters, FAMILY_hook_duration_seconds_count, LABELS("hook", hook), count);
}

void metrics_count_hook(struct metric_set *counters, const char *hook, uint64_t usec) {
    add_to_histogram(counters, hook, usec, 1);
}

/* Raises a check's status to that of one of its findings. */
static void note_check_status(struct metric_set *gauges, const struct finding *finding) {
    struct series *series =
        expect_series(gauges, FAMILY_check_status, LABELS("check", finding->check));

    series->value = MAX(series->value, finding->status - STATUS_OK);
}

static void measure_findings(const struct findings *findings, struct metric_set *gauges) {
    FOR_EACH(finding, findings->items, findings->count) {
        if (finding->status == STATUS_SKIP || finding->pending)
            continue;
        note_check_status(gauges, finding);
        if (finding->status > STATUS_OK)
            add(gauges, FAMILY_findings,
                LABELS("check", finding->check, "status", status_name(finding->status), "gpu",
                       finding->gpu, "runner", finding->runner ? series_name(finding->runner) : ""),
                1);
    }
}

/* A GPU is also out of service if all the runners on the host that use it are. Pods do not count,
 * since a new one can take the GPU at any time. */
static bool is_in_service(struct node *node, const struct gpu *gpu) {
    const struct world *world = node_world(node);
    size_t n_users = 0, n_out = 0;

    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_has_host_folder(*runner) &&
            runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0)) {
            n_users++;
            n_out += *(*runner)->outage.check || runner_is_down(node, *runner);
        }
    return !gpu->is_out && !world->cluster.is_tainted && (n_users == 0 || n_out < n_users);
}

static unsigned count_unguarded_gpus(const struct world *world) {
    unsigned count = 0;

    if (world->cluster.is_polled || world->cluster.is_tainted)
        return 0;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        count += gpu->node && gpu->is_kept_from_pods;
    return count;
}

static void measure_gpu(struct node *node, struct gpu *gpu, struct metric_set *gauges) {
    struct world *world = node_world(node);
    struct subject subject = subject_of_gpu(world, gpu);
    const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(&subject);
    const struct gpu_record *record = compute_find(&world->compute, gpu->address);
    const char *const *labels = LABELS("gpu", gpu->address);
    uint32_t celsius = 0;

    add(gauges, FAMILY_gpu_healthy, labels, !gpu->has_fault);
    add(gauges, FAMILY_gpu_in_service, labels, is_in_service(node, gpu));
    if (world_find_gpu_hold(world, gpu->address))
        add(gauges, FAMILY_gpu_held, labels, 1);
    if (record && record->last.outcome != TEST_PENDING) {
        add(gauges, FAMILY_gpu_test_passed, labels, record->last.outcome == TEST_PASSED);
        add(gauges, FAMILY_gpu_test_timestamp_seconds, labels,
            (double)record->last.began.wall_usec / USEC_PER_SEC);
    }
    if (vram && vram->counted) {
        add(gauges, FAMILY_gpu_vram_used_bytes, labels, (double)vram->used_bytes);
        add(gauges, FAMILY_gpu_vram_size_bytes, labels, (double)vram->total_bytes);
    }
    if (!sensors)
        return;
    FOR_EACH(temperature, sensors->temperatures, TEMPERATURE_COUNT)
        celsius = MAX(celsius, temperature->error ? 0 : temperature->celsius);
    if (celsius)
        add(gauges, FAMILY_gpu_temperature_celsius, labels, celsius);
}

static void measure_runner(struct reports *reports, const struct runner *runner,
                           struct metric_set *gauges) {
    static const char *const outcomes[] = {"clean", "leaked", "fault", "refused"};
    const struct outage *outage = *runner->outage.check ? &runner->outage : NULL;
    const char *name = series_name(runner);

    add(gauges, FAMILY_runners, LABELS("runner", name), 1);
    add(gauges, FAMILY_runners_healthy, LABELS("runner", name),
        node_standing(reports->node, runner)->verdict == VERDICT_HEALTHY);
    add(gauges, FAMILY_runners_busy, LABELS("runner", name), runner_live_job(runner) != NULL);
    add(gauges, FAMILY_runners_out, LABELS("runner", name), outage != NULL);
    add(gauges, FAMILY_runners_suspect, LABELS("runner", name),
        memory_suspect_since(&node_world(reports->node)->memory, runner->id) != 0);
    if (outage)
        add(gauges, FAMILY_out_since_timestamp_seconds,
            LABELS("runner", runner->name, "check", outage->check),
            (double)outage->start_wall_usec / USEC_PER_SEC);
    start_results(reports->counters, FAMILY_job_results_total, "runner", name);
    FOR_EACH(outcome, outcomes, ELEMENTSOF(outcomes))
        add(reports->counters, FAMILY_jobs_total, LABELS("runner", name, "outcome", *outcome), 0);
}

static struct metric_set *measure(struct reports *reports) {
    struct node *node = reports->node;
    struct world *world = reports->world;
    const struct standing *standing = node_standing(node, NULL);
    struct metric_set *gauges = metrics_new();

    add(gauges, FAMILY_info,
        LABELS("version", PRODUCT_VERSION, "mode", mode_name(world->settings->daemon.mode),
               "driver", node_driver_version(node), "rocm", node_rocm_version(node)),
        1);
    add(gauges, FAMILY_last_check_timestamp_seconds, NULL,
        (double)node_now(node).wall_usec / USEC_PER_SEC);
    add(gauges, FAMILY_config_ok, NULL, !loader_problem(reports->loader));
    add(gauges, FAMILY_node_healthy, NULL, standing->verdict == VERDICT_HEALTHY);
    add(gauges, FAMILY_node_held, NULL, node_placement(node, NULL)->hold != NULL);
    add(gauges, FAMILY_latched, NULL, standing->latch != NULL);
    if (*world->settings->kubernetes.health_socket)
        add(gauges, FAMILY_health_socket_polled, NULL, world->cluster.is_polled);
    if (world_has_pods(world))
        add(gauges, FAMILY_gpus_unguarded, NULL, count_unguarded_gpus(world));
    if (world->has_failed_drain)
        add(gauges, FAMILY_drain_given_up, NULL, 1);
    if (world->settings->kubernetes.enabled)
        add(gauges, FAMILY_brake_engaged, NULL, world->cluster.is_braked);
    if (standing->verdict == VERDICT_UNHEALTHY)
        add(gauges, FAMILY_node_unhealthy_since_timestamp_seconds,
            LABELS("check", standing->cause->check),
            (double)standing->since_wall_usec / USEC_PER_SEC);
    measure_findings(node_findings(node), gauges);
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (!gpu->has_other_use && !gpu->excused) {
            measure_gpu(node, gpu, gauges);
            start_results(reports->counters, FAMILY_gpu_job_results_total, "gpu", gpu->address);
        }
    FOR_EACH(runner, world->runners, world->n_runners)
        measure_runner(reports, *runner, gauges);
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        if (channel->is_on)
            add(gauges, FAMILY_orchestrator_up, LABELS("orchestrator", channel->orchestrator->name),
                !channel->problem);
    add(reports->counters, FAMILY_faults_caught_total, NULL, 0);
    add_to_histogram(reports->counters, "started", 0, 0);
    add_to_histogram(reports->counters, "completed", 0, 0);
    return gauges;
}

static void format_family(struct text *text, const char *name, const struct family *family) {
    FOR_EACH(series, family->items, family->count) {
        if (*series->labels)
            text_addf(text, PREFIX "%s{%s} %.15g\n", name, series->labels, series->value);
        else
            text_addf(text, PREFIX "%s %.15g\n", name, series->value);
    }
}

char *metrics_format(struct reports *reports) {
    struct metric_set *gauges = measure(reports);
    struct text text = {0};

    for (enum family_id metric = 0; metric < FAMILY_COUNT; metric++) {
        const char *name = table[metric].name;

        if (table[metric].type)
            text_addf(&text, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name,
                      table[metric].help, name, table[metric].type);
        /* A metric is either a gauge or a counter, so one of these two is empty. */
        format_family(&text, name, &gauges->families[metric]);
        format_family(&text, name, &reports->counters->families[metric]);
    }
    metrics_free(gauges);
    return text_take(&text);
}

/* The file is written each interval, and at once when one of these changes. */
struct order {
    uint32_t verdict;
    bool leaves;
};

static const struct field order_fields[] = {
    FIELD(struct order, "verdict", verdict),
    FIELD(struct order, "leave", leaves),
    {0},
};

static const struct field no_fields[] = {{0}};

static enum plan plan_textfile(struct reports *reports, const void *receipt, void *order) {
    *(struct order *)order = (struct order){
        .verdict = node_standing(reports->node, NULL)->verdict,
        .leaves = reports->is_leaving,
    };
    return *reports->world->settings->metrics.textfile ? PLAN_WORK : PLAN_OFF;
}

static int write_textfile(struct delivery *delivery, const void *untyped_order, void *receipt) {
    const struct order *order = untyped_order;
    const char *path = delivery->reports->world->settings->metrics.textfile;
    _cleanup_free_ char *text = metrics_format(delivery->reports);

    if (!ends_with(path, ".prom"))
        return trouble_set(&delivery->trouble, -EINVAL,
                           "node-exporter reads only names that end in .prom, not %s", path);
    /* node-exporter would go on serving the last values of a file that we left behind. */
    if (order->leaves)
        return unlink(path) < 0 && errno != ENOENT ? negative_errno() : 0;

    int r = file_replace(path, text, strlen(text), 0644);
    return r < 0 ? trouble_set(&delivery->trouble, r, "cannot write %s: %s", path, error_text(r))
                 : 0;
}

static uint64_t refresh_usec(const struct settings *settings) {
    return settings->daemon.interval_usec;
}

const struct orchestrator orchestrator_textfile = {
    .name = "textfile",
    .timeout_usec = 10 * USEC_PER_SEC,
    .last_retry_usec = USEC_PER_MINUTE,
    .order_fields = order_fields,
    .order_size = sizeof(struct order),
    .receipt_fields = no_fields,
    .plan = plan_textfile,
    .refresh_usec = refresh_usec,
    .apply = write_textfile,
};
