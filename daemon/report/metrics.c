#include "daemon/report/metrics.h"

#include "common/product.h"
#include "common/unicode.h"
#include "node/view/job-variables.h"

#define PREFIX "runner_health_"
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const uint64_t buckets_msec[] = {5, 10, 25, 100, 500, 2500, 10000, 60000};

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

/* A family is an object of numbers, by their labels, so that no series can come twice. */
static void add(json_t *families, const char *name, const char *const *labels, double amount) {
    _cleanup_free_ char *key = format_labels(labels);

    if (!json_object_get(families, name))
        json_object_set_new(families, name, json_object());

    json_t *family = json_object_get(families, name);
    json_object_set_new(family, key,
                        json_real(json_real_value(json_object_get(family, key)) + amount));
}

/* Pods come and go with each job, and anyone can make up a runner, so only root's have names. */
static const char *series_name(const struct runner *runner) {
    return runner->section ? runner->name : runner_category(runner);
}

void metrics_count_job(struct reports *reports, const struct runner *runner, const char *outcome) {
    add(reports->counters, "jobs_total", LABELS("runner", series_name(runner), "outcome", outcome),
        1);
}

void metrics_count_cleanup(struct reports *reports, const char *remedy, const char *action) {
    add(reports->counters, "cleanups_total", LABELS("remedy", remedy, "action", action), 1);
}

void metrics_count_outage(struct reports *reports, const struct runner *runner, const char *check,
                          uint64_t usec) {
    add(reports->counters, "out_of_service_seconds_total",
        LABELS("runner", series_name(runner), "check", check), (double)usec / USEC_PER_SEC);
}

void metrics_count_caught_fault(struct reports *reports) {
    add(reports->counters, "faults_caught_total", NULL, 1);
}

static void add_to_histogram(json_t *families, const char *hook, uint64_t usec, double count) {
    FOR_EACH(limit_msec, buckets_msec, ELEMENTSOF(buckets_msec)) {
        char limit[16];

        PRINT_STRING(limit, "%g", (double)*limit_msec / 1000);
        add(families, "hook_duration_seconds_bucket", LABELS("hook", hook, "le", limit),
            usec <= *limit_msec * USEC_PER_MSEC ? count : 0);
    }
    add(families, "hook_duration_seconds_bucket", LABELS("hook", hook, "le", "+Inf"), count);
    add(families, "hook_duration_seconds_sum", LABELS("hook", hook), (double)usec / USEC_PER_SEC);
    add(families, "hook_duration_seconds_count", LABELS("hook", hook), count);
}

void metrics_count_hook(struct reports *reports, const char *hook, uint64_t usec) {
    add_to_histogram(reports->counters, hook, usec, 1);
}

static void measure_findings(const struct node *node, json_t *families) {
    _cleanup_json_ json_t *worst = json_object();
    const json_t *status;
    const char *check;

    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->status == STATUS_SKIP || finding->pending)
            continue;
        json_object_set_new(worst, finding->check,
                            json_u64(MAX(json_get_u64(worst, finding->check), finding->status)));
        if (finding->status > STATUS_OK)
            add(families, "findings",
                LABELS("check", finding->check, "status", status_name(finding->status), "gpu",
                       finding->gpu, "runner", finding->runner ? series_name(finding->runner) : ""),
                1);
    }
    json_object_foreach(worst, check, status)
        add(families, "check_status", LABELS("check", check),
            (double)(json_integer_value(status) - STATUS_OK));
}

/* Pods come and go, so only the runners of the host say anything of a GPU. */
static bool is_in_service(struct node *node, const struct gpu *gpu) {
    const struct world *world = &node->world;
    size_t n_users = 0, n_out = 0;

    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_has_host_folder(*runner) &&
            runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0)) {
            n_users++;
            n_out += *(*runner)->outage.check || runner_is_down(node, *runner);
        }
    return !gpu->is_out && !world->cluster.is_tainted && (n_users == 0 || n_out < n_users);
}

static void measure_gpu(struct node *node, struct gpu *gpu, json_t *families) {
    struct subject subject = subject_of_gpu(&node->world, gpu);
    const struct gpu_vram_facts *vram = facts_gpu_vram(&subject);
    const struct gpu_sensor_facts *sensors = facts_gpu_sensors(&subject);
    const struct gpu_record *record = compute_find(&node->world.compute, gpu->address);
    const char *const *labels = LABELS("gpu", gpu->address);
    uint32_t celsius = 0;
    bool fails = false;

    FOR_EACH(finding, node->findings.items, node->findings.count)
        fails |= finding->status == STATUS_FAIL && finding_is_of_gpu(finding, gpu->address);
    add(families, "gpu_healthy", labels, !fails);
    add(families, "gpu_in_service", labels, is_in_service(node, gpu));
    if (world_find_gpu_hold(&node->world, gpu->address))
        add(families, "gpu_held", labels, 1);
    if (record && record->last.outcome != TEST_PENDING) {
        add(families, "gpu_test_passed", labels, record->last.outcome == TEST_PASSED);
        add(families, "gpu_test_timestamp_seconds", labels,
            (double)record->last.began.wall_usec / USEC_PER_SEC);
    }
    if (vram && vram->counted) {
        add(families, "gpu_vram_used_bytes", labels, (double)vram->used_bytes);
        add(families, "gpu_vram_size_bytes", labels, (double)vram->total_bytes);
    }
    if (!sensors)
        return;
    FOR_EACH(temperature, sensors->temperatures, TEMPERATURE_COUNT)
        celsius = MAX(celsius, temperature->error ? 0 : temperature->celsius);
    if (celsius)
        add(families, "gpu_temperature_celsius", labels, celsius);
}

static void measure_runner(struct reports *reports, const struct runner *runner, json_t *families) {
    static const char *const outcomes[] = {"clean", "leaked", "fault", "refused"};
    const struct outage *outage = *runner->outage.check ? &runner->outage : NULL;
    const char *name = series_name(runner);

    add(families, "runners", LABELS("runner", name), 1);
    add(families, "runners_healthy", LABELS("runner", name),
        node_standing(reports->node, runner)->verdict == VERDICT_HEALTHY);
    add(families, "runners_busy", LABELS("runner", name), runner_live_job(runner) != NULL);
    add(families, "runners_out", LABELS("runner", name), outage != NULL);
    if (outage)
        add(families, "out_since_timestamp_seconds",
            LABELS("runner", runner->name, "check", outage->check),
            (double)outage->start_wall_usec / USEC_PER_SEC);
    /* A counter that appears at 1 shows no increase. */
    FOR_EACH(outcome, outcomes, ELEMENTSOF(outcomes))
        add(reports->counters, "jobs_total", LABELS("runner", name, "outcome", *outcome), 0);
}

static json_t *measure(struct reports *reports) {
    struct node *node = reports->node;

    json_t *families = must(json_object());
    const json_t *problem;
    const char *name;

    add(families, "info",
        LABELS("version", PRODUCT_VERSION, "mode", mode_name(node->world.settings->daemon.mode),
               "driver", node_driver_version(node), "rocm", node_rocm_version(node)),
        1);
    add(families, "last_check_timestamp_seconds", NULL, (double)node->now.wall_usec / USEC_PER_SEC);
    add(families, "config_ok", NULL, !loader_problem(reports->loader));
    add(families, "node_healthy", NULL, node->standing.verdict == VERDICT_HEALTHY);
    add(families, "node_held", NULL, node->placement.hold != NULL);
    add(families, "latched", NULL, node->standing.latch != NULL);
    if (*node->world.settings->kubernetes.health_socket)
        add(families, "health_socket_polled", NULL, node->world.cluster.is_polled);
    if (node->world.settings->kubernetes.enabled)
        add(families, "brake_engaged", NULL, node->world.cluster.is_braked);
    if (node->standing.verdict == VERDICT_UNHEALTHY)
        add(families, "node_unhealthy_since_timestamp_seconds",
            LABELS("check", node_standing(node, NULL)->cause->check),
            (double)node->standing.since_wall_usec / USEC_PER_SEC);
    measure_findings(node, families);
    FOR_EACH(gpu, node->world.gpus, node->world.n_gpus)
        if (!gpu->has_other_use && !gpu->excused)
            measure_gpu(node, gpu, families);
    FOR_EACH(runner, node->world.runners, node->world.n_runners)
        measure_runner(reports, *runner, families);
    json_object_foreach(reports->troubles, name, problem)
        add(families, "orchestrator_up", LABELS("orchestrator", name), json_is_null(problem));
    add(reports->counters, "faults_caught_total", NULL, 0);
    add_to_histogram(reports->counters, "started", 0, 0);
    add_to_histogram(reports->counters, "completed", 0, 0);
    json_object_update(families, reports->counters);
    return families;
}

/* A row without a type continues the histogram above it. */
static const struct {
    const char *name, *type, *help;
} table[] = {
    {"info", "gauge", "The daemon's version and mode, and the node's driver and ROCm."},
    {"last_check_timestamp_seconds", "gauge", "When these values were current."},
    {"config_ok", "gauge",
     "Whether the settings in force are those of the config files, as last read."},
    {"node_healthy", "gauge", "Whether the node's verdict is healthy."},
    {"node_unhealthy_since_timestamp_seconds", "gauge",
     "Since when it is unhealthy, and for which check."},
    {"node_held", "gauge", "Whether an operator holds the whole node."},
    {"latched", "gauge", "Whether it has a fault that will not pass without a person or a reboot."},
    {"health_socket_polled", "gauge", "Whether the device plugin asks us which GPUs to withhold."},
    {"brake_engaged", "gauge", "Whether its fault only warns, since too many other nodes are out."},
    {"check_status", "gauge", "A check's worst finding: 0 ok, 1 warn, 2 unknown, 3 fail."},
    {"findings", "gauge", "Findings that are not ok."},
    {"gpu_healthy", "gauge", "Whether no finding on this GPU, or on all, fails."},
    {"gpu_in_service", "gauge", "Whether it can be given a job, or in observe mode could be."},
    {"gpu_held", "gauge", "1 for each GPU that an operator holds."},
    {"gpu_vram_used_bytes", "gauge", "VRAM in use."},
    {"gpu_vram_size_bytes", "gauge", "VRAM in all."},
    {"gpu_temperature_celsius", "gauge", "The hottest of its sensors."},
    {"gpu_test_passed", "gauge", "Whether it passed its latest built-in test."},
    {"gpu_test_timestamp_seconds", "gauge", "When that test began."},
    {"runners", "gauge", "Runners: 1 for each name, and more under (pods) and (others)."},
    {"runners_healthy", "gauge", "Those whose verdict is healthy."},
    {"runners_busy", "gauge", "Those that have a job."},
    {"runners_out", "gauge", "Those that are out of service, or in observe mode would be."},
    {"out_since_timestamp_seconds", "gauge", "Since when a runner is out, and for which check."},
    {"orchestrator_up", "gauge", "Whether our last dealing with it succeeded."},
    {"jobs_total", "counter", "Jobs that have ended, by outcome. Refusals are among them."},
    {"cleanups_total", "counter", "Leftovers, by remedy and by what was done."},
    {"out_of_service_seconds_total", "counter", "The time for which runners were out, by cause."},
    {"faults_caught_total", "counter", "Times that a fault took a runner out, and cost no job."},
    {"hook_duration_seconds", "histogram", "From a hook's call to our answer."},
    {"hook_duration_seconds_bucket"},
    {"hook_duration_seconds_sum"},
    {"hook_duration_seconds_count"},
};

char *metrics_format(struct reports *reports) {
    _cleanup_json_ json_t *families = measure(reports);
    struct text text = {0};
    const json_t *value;
    const char *labels;

    FOR_EACH(row, table, ELEMENTSOF(table)) {
        if (row->type)
            text_addf(&text, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", row->name,
                      row->help, row->name, row->type);
        json_object_foreach(json_object_get(families, row->name), labels, value)
            text_addf(&text, PREFIX "%s%s%s%s %.15g\n", row->name, *labels ? "{" : "", labels,
                      *labels ? "}" : "", json_real_value(value));
    }
    return text_take(&text);
}
