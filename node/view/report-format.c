#include "node/view/report-format.h"

static json_t *write_verdict(const struct field *field, const void *member) {
    return json_string(verdict_name(*(const enum verdict *)member));
}

static void read_verdict(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    *(enum verdict *)member = VERDICT_UNKNOWN;
    for (enum verdict verdict = VERDICT_HEALTHY; verdict <= VERDICT_UNHEALTHY; verdict++)
        if (streq_ptr(verdict_name(verdict), json_string_value(value)))
            *(enum verdict *)member = verdict;
}

const struct field_type field_reported_verdict = {.write = write_verdict, .read = read_verdict};

static json_t *write_status(const struct field *field, const void *member) {
    return json_string(status_name(*(const enum status *)member));
}

static void read_status(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    for (enum status status = STATUS_SKIP; status <= STATUS_FAIL; status++)
        if (streq_ptr(status_name(status), json_string_value(value)))
            *(enum status *)member = status;
}

static const struct field_type field_reported_status = {.write = write_status, .read = read_status};

static json_t *write_minors(const struct field *field, const void *member) {
    const struct report_minors *minors = member;
    json_t *array = json_array();

    FOR_EACH(minor, minors->items, minors->count)
        json_array_append_new(array, json_integer(*minor));
    return array;
}

static void read_minors(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    struct report_minors *minors = member;

    for (size_t i = 0; i < json_array_size(value); i++)
        *ARRAY_APPEND(minors->items, minors->count) =
            (uint32_t)json_integer_value(json_array_get(value, i));
}

static void release_minors(const struct field *field, void *member) {
    struct report_minors *minors = member;

    free(minors->items);
    *minors = (struct report_minors){0};
}

static const struct field_type field_minors = {
    .write = write_minors, .read = read_minors, .release = release_minors};

static json_t *write_measured(const struct field *field, const void *member) {
    return *(const uint64_t *)member == REPORT_NOT_MEASURED ? json_null()
                                                            : field_unsigned.write(field, member);
}

static void read_measured(const struct field *field, void *member, const json_t *value,
                          bool same_boot) {
    *(uint64_t *)member = REPORT_NOT_MEASURED;
    field_unsigned.read(field, member, value, same_boot);
}

static const struct field_type field_measured = {.write = write_measured, .read = read_measured};

/* An optional object is written as null if the member in its table's first row is null. */
static json_t *write_optional(const struct field *field, const void *member) {
    _cleanup_json_ json_t *object = fields_write(field->table, member);

    return json_is_null(json_object_get(object, field->table[0].key)) ? json_null()
                                                                      : TAKE_PTR(object);
}

static void read_optional(const struct field *field, void *member, const json_t *value,
                          bool same_boot) {
    fields_read(field->table, member, value);
}

static void release_optional(const struct field *field, void *member) {
    fields_release(field->table, member);
}

static const struct field_type field_optional = {
    .write = write_optional, .read = read_optional, .release = release_optional};

static const char *const held_names[] = {
    [HELD_NODE] = "node", [HELD_RUNNER] = "runner", [HELD_GPU] = "gpu"};

static const struct field hold_fields[] = {
    FIELD_ENUM(struct report_hold, "of", of, held_names),
    FIELD(struct report_hold, "gpu", gpu, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct report_hold, "reason", reason),
    FIELD_DATE(struct report_hold, "since", since_wall_usec),
    FIELD(struct report_hold, "waiting", waiting, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct report_hold, "obstacle", obstacle, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field runner_fields[] = {
    FIELD(struct report_runner, "name", name),
    FIELD_AS(&field_reported_verdict, struct report_runner, "verdict", verdict),
    FIELD_DATE(struct report_runner, "since", since_wall_usec),
    FIELD(struct report_runner, "held", held),
    FIELD_AS(&field_optional, struct report_runner, "hold", hold, .table = hold_fields),
    FIELD_STRING_LIST(struct report_runner, "gpus", gpus),
    FIELD_AS(&field_minors, struct report_runner, "render_minors", render_minors),
    FIELD(struct report_runner, "env", env),
    FIELD(struct report_runner, "directory", directory),
    FIELD(struct report_runner, "enrolled", enrolled),
    FIELD(struct report_runner, "ephemeral", ephemeral),
    FIELD(struct report_runner, "unit", unit, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct report_runner, "listener_pid", listener_pid, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct report_runner, "busy", busy),
    FIELD(struct report_runner, "pod", pod, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct report_runner, "namespace", namespace),
    FIELD(struct report_runner, "container", container, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct report_runner, "state", state, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct report_runner, "restart_pending", restart_pending, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field removed_runner_fields[] = {
    FIELD(struct report_runner, "name", name),
    FIELD(struct report_runner, "directory", directory, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_AS(&field_optional, struct report_runner, "hold", hold, .table = hold_fields),
    {0},
};

static const struct field test_fields[] = {
    FIELD(struct report_gpu, "result", test_result),
    FIELD(struct report_gpu, "kind", test_kind),
    FIELD_DATE(struct report_gpu, "time", test_wall_usec),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD(struct report_gpu, "address", address),
    FIELD(struct report_gpu, "arch", arch, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct report_gpu, "product", product),
    FIELD_AS(&field_minors, struct report_gpu, "render_minors", render_minors),
    FIELD(struct report_gpu, "device_id", device_id),
    FIELD(struct report_gpu, "uuid", uuid),
    FIELD(struct report_gpu, "hive", hive),
    FIELD(struct report_gpu, "compute_units", compute_units),
    FIELD(struct report_gpu, "memory_bytes", memory_bytes),
    FIELD_AS(&field_measured, struct report_gpu, "vram_total_bytes", vram_total_bytes),
    FIELD_AS(&field_measured, struct report_gpu, "vram_used_bytes", vram_used_bytes),
    {.key = "test", .type = &field_optional, .table = test_fields},
    FIELD(struct report_gpu, "out", out),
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
    FIELD(struct report_ignore, "gpu", gpu, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct report_ignore, "reason", reason),
    FIELD_DATE(struct report_ignore, "until", until_wall_usec),
    {0},
};

static const struct field recovery_fields[] = {
    FIELD(struct report, "state", recovery_state),
    FIELD(struct report, "waiting", recovery_waiting),
    FIELD(struct report, "obstacle", recovery_obstacle),
    {0},
};

const struct field node_report_fields[] = {
    FIELD(struct report, "version", version),
    FIELD_AS(&field_reported_verdict, struct report, "verdict", verdict),
    FIELD_DATE(struct report, "since", since_wall_usec),
    FIELD_ENUM(struct report, "mode", mode, mode_names),
    FIELD(struct report, "held", held),
    FIELD_AS(&field_optional, struct report, "hold", hold, .table = hold_fields),
    FIELD(struct report, "driver", driver),
    FIELD(struct report, "rocm", rocm),
    FIELD_LIST(struct report, "ignores", ignores, n_ignores, ignore_fields),
    FIELD_STRING_LIST(struct report, "notices", notices),
    FIELD_LIST(struct report, "gpus", gpus, n_gpus, gpu_fields),
    FIELD_LIST(struct report, "held_gpus", held_gpus, n_held_gpus, hold_fields),
    FIELD_LIST(struct report, "runners", runners, n_runners, runner_fields),
    FIELD_LIST(struct report, "removed_runners", removed_runners, n_removed_runners,
               removed_runner_fields),
    FIELD_LIST(struct report, "findings", findings, n_findings, finding_fields),
    FIELD_STRING_LIST(struct report, "problems", problems, .flags = FIELD_OMIT_EMPTY),
    {.key = "recovery",
     .type = &field_optional,
     .table = recovery_fields,
     .flags = FIELD_OMIT_EMPTY},
    {0},
};
