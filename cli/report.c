#include "cli/report.h"

static void read_verdict(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    *(enum verdict *)member = VERDICT_UNKNOWN;
    for (enum verdict verdict = VERDICT_HEALTHY; verdict <= VERDICT_UNHEALTHY; verdict++)
        if (streq_ptr(verdict_name(verdict), json_string_value(value)))
            *(enum verdict *)member = verdict;
}

static void read_status(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    for (enum status status = STATUS_SKIP; status <= STATUS_FAIL; status++)
        if (streq_ptr(status_name(status), json_string_value(value)))
            *(enum status *)member = status;
}

static void read_length(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    *(size_t *)member = json_array_size(value);
}

const struct field_type field_reported_verdict = {.read = read_verdict};
static const struct field_type field_reported_status = {.read = read_status};
static const struct field_type field_length = {.read = read_length};

static const char *const held_names[] = {
    [HELD_NODE] = "node", [HELD_RUNNER] = "runner", [HELD_GPU] = "gpu"};

static const struct field hold_fields[] = {
    FIELD_ENUM(struct report_hold, "of", of, held_names),
    FIELD(struct report_hold, "gpu", gpu),
    FIELD(struct report_hold, "reason", reason),
    FIELD_DATE(struct report_hold, "since", since_wall_usec),
    FIELD(struct report_hold, "waiting", waiting),
    FIELD(struct report_hold, "obstacle", obstacle),
    {0},
};

static const struct field runner_fields[] = {
    FIELD(struct report_runner, "name", name),
    FIELD_AS(&field_reported_verdict, struct report_runner, "verdict", verdict),
    FIELD_DATE(struct report_runner, "since", since_wall_usec),
    FIELD(struct report_runner, "held", held),
    FIELD_STRUCT(struct report_runner, "hold", hold, hold_fields),
    FIELD_STRING_LIST(struct report_runner, "gpus", gpus),
    FIELD_AS(&field_length, struct report_runner, "render_minors", n_render_minors),
    FIELD(struct report_runner, "env", env),
    FIELD(struct report_runner, "directory", directory),
    FIELD(struct report_runner, "enrolled", enrolled),
    FIELD(struct report_runner, "listener_pid", listener_pid),
    FIELD(struct report_runner, "busy", busy),
    FIELD(struct report_runner, "state", state),
    FIELD(struct report_runner, "restart_pending", restart_pending),
    {0},
};

static const struct field test_fields[] = {
    FIELD(struct report_gpu, "result", test_result),
    FIELD_DATE(struct report_gpu, "time", test_wall_usec),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD(struct report_gpu, "address", address),
    FIELD(struct report_gpu, "arch", arch),
    FIELD(struct report_gpu, "product", product),
    FIELD_AS(&field_length, struct report_gpu, "render_minors", n_render_minors),
    FIELD(struct report_gpu, "vram_total_bytes", vram_total_bytes),
    FIELD(struct report_gpu, "vram_used_bytes", vram_used_bytes),
    FIELD_GROUP("test", test_fields),
    FIELD(struct report_gpu, "withheld", withheld),
    FIELD_STRING_LIST(struct report_gpu, "pods", pods),
    {0},
};

static const struct field finding_fields[] = {
    FIELD(struct report_finding, "check", check),
    FIELD_AS(&field_reported_status, struct report_finding, "status", status),
    FIELD(struct report_finding, "subject", subject),
    FIELD_STRING_LIST(struct report_finding, "runners", runners),
    FIELD(struct report_finding, "latched", latched),
    FIELD(struct report_finding, "message", message),
    FIELD(struct report_finding, "advice", advice),
    FIELD_DATE(struct report_finding, "since", since_wall_usec),
    {0},
};

static const struct field ignore_fields[] = {
    FIELD(struct report_ignore, "check", check),
    FIELD(struct report_ignore, "gpu", gpu),
    FIELD(struct report_ignore, "reason", reason),
    FIELD(struct report_ignore, "until", until),
    {0},
};

static const struct field recovery_fields[] = {
    FIELD(struct report, "state", recovery_state),
    FIELD(struct report, "waiting", recovery_waiting),
    FIELD(struct report, "obstacle", recovery_obstacle),
    {0},
};

static const struct field report_fields[] = {
    FIELD_AS(&field_reported_verdict, struct report, "verdict", verdict),
    FIELD_DATE(struct report, "since", since_wall_usec),
    FIELD_ENUM(struct report, "mode", mode, mode_names),
    FIELD(struct report, "held", held),
    FIELD_STRUCT(struct report, "hold", hold, hold_fields),
    FIELD(struct report, "driver", driver),
    FIELD(struct report, "rocm", rocm),
    FIELD_LIST(struct report, "ignores", ignores, n_ignores, ignore_fields),
    FIELD_STRING_LIST(struct report, "notices", notices),
    FIELD_LIST(struct report, "gpus", gpus, n_gpus, gpu_fields),
    FIELD_LIST(struct report, "held_gpus", held_gpus, n_held_gpus, hold_fields),
    FIELD_LIST(struct report, "runners", runners, n_runners, runner_fields),
    FIELD_LIST(struct report, "removed_runners", removed_runners, n_removed_runners, runner_fields),
    FIELD_LIST(struct report, "findings", findings, n_findings, finding_fields),
    FIELD_STRING_LIST(struct report, "problems", problems),
    FIELD_GROUP("recovery", recovery_fields),
    {0},
};

int exit_status_of(enum verdict verdict) {
    if (verdict == VERDICT_HEALTHY)
        return EXIT_HEALTHY;
    return verdict == VERDICT_UNHEALTHY ? EXIT_UNHEALTHY : EXIT_UNKNOWN;
}

void report_read(json_t *json, struct report *ret) {
    *ret = (struct report){.json = json, .verdict = VERDICT_UNKNOWN};
    reply_read(report_fields, ret, json);
}

bool report_try_fetch(const struct arguments *arguments, struct report *ret) {
    _cleanup_json_ json_t *reply = NULL;
    bool is_answered = try_daemon(arguments, "/v1/status", NULL, &reply) == 200;

    report_read(is_answered ? TAKE_PTR(reply) : NULL, ret);
    ret->from_daemon = is_answered;
    return is_answered;
}

int report_fetch(const struct arguments *arguments, struct report *ret) {
    json_t *reply = NULL;
    int status = call_daemon(arguments, "/v1/status", NULL, &reply);

    report_read(reply, ret);
    ret->from_daemon = status == 0;
    return status;
}

void report_done(struct report *report) {
    fields_release(report_fields, report);
    json_decref(TAKE_PTR(report->json));
}

const struct report_runner *report_find_runner(const struct report *report, const char *name) {
    FOR_EACH(runner, report->runners, report->n_runners)
        if (streq(runner->name, name))
            return runner;
    return NULL;
}

const struct report_hold *report_find_gpu_hold(const struct report *report, const char *address) {
    FOR_EACH(hold, report->held_gpus, report->n_held_gpus)
        if (streq(hold->gpu, address))
            return hold;
    return NULL;
}
