#include "model/history-record.h"

#include <inttypes.h>

#include "common/quantity.h"

/* This bounds a record's size. The journal has every leftover. */
#define LEFTOVERS_MAX 50

/* A flag, beside those of fields.h, for a job's members that only its runner's user may see. */
#define FIELD_PRIVATE (1 << 16)

static const char *const type_names[RECORD_TYPE_COUNT] = {
    [RECORD_JOB] = "job",           [RECORD_CLEANUP] = "cleanup", [RECORD_OUTAGE] = "outage",
    [RECORD_RECOVERY] = "recovery", [RECORD_GPU] = "gpu",
};

static const char *const gpu_note_names[] = {
    [GPU_NOTE_FAULT] = "fault",
    [GPU_NOTE_LATCH] = "latch",
    [GPU_NOTE_TEST_PASSED] = "test_passed",
    [GPU_NOTE_TEST_FAILED] = "test_failed",
};

static const char *const outcome_names[JOB_OUTCOME_COUNT] = {
    [JOB_OUTCOME_CLEAN] = "clean",
    [JOB_OUTCOME_LEAKED] = "leaked",
    [JOB_OUTCOME_FAULT] = "fault",
    [JOB_OUTCOME_REFUSED] = "refused",
    [JOB_OUTCOME_WOULD_REFUSE] = "would_refuse",
};

static const char *const result_names[JOB_RESULT_COUNT] = {
    [JOB_RESULT_UNKNOWN] = "unknown",
    [JOB_RESULT_SUCCEEDED] = "succeeded",
    [JOB_RESULT_FAILED] = "failed",
    [JOB_RESULT_CANCELLED] = "cancelled",
};

static const char *const event_names[] = {
    [GPU_EVENT_UNCORRECTABLE] = "uncorrectable",
    [GPU_EVENT_DEFERRED] = "deferred",
    [GPU_EVENT_CORRECTED] = "corrected",
    [GPU_EVENT_HANG] = "hang",
    [GPU_EVENT_RESET] = "reset",
    [GPU_EVENT_JOB_BUG] = "job_bug",
    [GPU_EVENT_WARNING] = "warning",
    [GPU_EVENT_FATAL] = "fatal",
};

static const char *const action_names[] = {
    [LEFTOVER_CLEANED] = "cleaned",
    [LEFTOVER_FAILED] = "failed",
    [LEFTOVER_LEFT] = "left",
    [LEFTOVER_WOULD_CLEAN] = "would_clean",
};

const char *record_type_name(enum record_type type) {
    return type_names[type] ?: "unknown";
}

const char *job_outcome_name(enum job_outcome outcome) {
    return outcome_names[outcome] ?: "unknown";
}

const char *job_result_name(enum job_result result) {
    return result_names[result];
}

const char *gpu_event_kind_name(enum gpu_event_kind kind) {
    return event_names[kind] ?: "unknown";
}

const char *leftover_action_name(enum leftover_action action) {
    return action_names[action] ?: "unknown";
}

static json_t *write_maybe_number(const struct field *field, const void *member) {
    const struct maybe_number *number = member;

    return number->is_known ? json_u64(number->value) : json_null();
}

static void read_maybe_number(const struct field *field, void *member, const json_t *value,
                              bool same_boot) {
    if (json_is_integer(value) && json_integer_value(value) >= 0)
        *(struct maybe_number *)member = known_number((uint64_t)json_integer_value(value));
}

static const struct field_type field_maybe_number = {.write = write_maybe_number,
                                                     .read = read_maybe_number};

static json_t *write_maybe_bool(const struct field *field, const void *member) {
    const struct maybe_bool *flag = member;

    return flag->is_known ? json_boolean(flag->value) : json_null();
}

static void read_maybe_bool(const struct field *field, void *member, const json_t *value,
                            bool same_boot) {
    if (json_is_boolean(value))
        *(struct maybe_bool *)member = known_bool(json_is_true(value));
}

static const struct field_type field_maybe_bool = {.write = write_maybe_bool,
                                                   .read = read_maybe_bool};

#define LEFTOVER_ROWS                                                                     \
    FIELD_TEXT(struct leftover, "kind", kind), FIELD_TEXT(struct leftover, "what", what), \
        FIELD_TEXT(struct leftover, "proof", proof),                                      \
        FIELD_ENUM(struct leftover, "action", action, action_names),                      \
        FIELD_TEXT(struct leftover, "outcome", outcome)

const struct field leftover_fields[] = {
    LEFTOVER_ROWS,
    {0},
};

/* Outside its job's record, a leftover names the job's run. */
static const struct field late_leftover_fields[] = {
    LEFTOVER_ROWS,
    FIELD_TEXT(struct leftover, "run_id", run_id, .flags = FIELD_NULL_IF_EMPTY),
    {0},
};

const struct field container_user_fields[] = {
    FIELD(struct container_user, "uid", uid),
    FIELD(struct container_user, "shm", in_shm),
    FIELD(struct container_user, "tmp", in_tmp),
    {0},
};

const struct field gpu_event_fields[] = {
    FIELD(struct gpu_event, "gpu", gpu, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_ENUM(struct gpu_event, "kind", kind, event_names),
    FIELD(struct gpu_event, "text", text),
    {0},
};

static const struct field job_gpu_fields[] = {
    FIELD(struct job_gpu, "address", address),
    FIELD(struct job_gpu, "peak_vram_bytes", peak_vram_bytes, .flags = FIELD_NULL_IF_EMPTY),
    FIELD(struct job_gpu, "peak_celsius", peak_celsius, .flags = FIELD_NULL_IF_EMPTY),
    {0},
};

static const struct field failed_step_fields[] = {
    FIELD(struct failed_step, "name", name),
    FIELD_AS(&field_maybe_number, struct failed_step, "exit_code", exit_code),
    FIELD_DATE(struct failed_step, "started", start_wall_usec),
    FIELD_DATE(struct failed_step, "ended", end_wall_usec),
    {0},
};

static json_t *write_failed_step(const struct field *field, const void *member) {
    const struct failed_step *step = member;

    return step->end_wall_usec ? fields_write(failed_step_fields, step) : json_null();
}

static void read_failed_step(const struct field *field, void *member, const json_t *value,
                             bool same_boot) {
    fields_read(failed_step_fields, member, value);
}

static const struct field_type field_failed_step = {.write = write_failed_step,
                                                    .read = read_failed_step};

const struct field job_record_fields[] = {
    FIELD(struct job_record, "repository", repository, .flags = FIELD_PRIVATE),
    FIELD(struct job_record, "workflow", workflow, .flags = FIELD_PRIVATE),
    FIELD(struct job_record, "job", name, .flags = FIELD_PRIVATE),
    FIELD(struct job_record, "run_id", run_id, .flags = FIELD_PRIVATE),
    FIELD_AS(&field_maybe_number, struct job_record, "attempt", attempt, .flags = FIELD_PRIVATE),
    FIELD(struct job_record, "url", url, .flags = FIELD_PRIVATE),
    FIELD(struct job_record, "commit", commit, .flags = FIELD_PRIVATE),
    FIELD(struct job_record, "event", event, .flags = FIELD_PRIVATE),
    FIELD_ENUM(struct job_record, "result", result, result_names),
    FIELD_AS(&field_failed_step, struct job_record, "failed_step", failed_step,
             .flags = FIELD_PRIVATE),
    FIELD_ENUM(struct job_record, "outcome", outcome, outcome_names),
    FIELD(struct job_record, "cause", cause),
    FIELD_DATE(struct job_record, "ended", end_wall_usec),
    FIELD_AS(&field_maybe_bool, struct job_record, "hook_missed", hook_missed),
    FIELD_LIST(struct job_record, "gpus", gpus, n_gpus, job_gpu_fields),
    FIELD_LIST(struct job_record, "events", events, n_events, gpu_event_fields),
    FIELD_LIST(struct job_record, "causes", causes.items, causes.count, cause_fields),
    FIELD(struct job_record, "n_leftovers", leftovers.total),
    FIELD_LIST(struct job_record, "leftovers", leftovers.items, leftovers.count, leftover_fields),
    {0},
};

static const struct field heading_fields[] = {
    FIELD(struct history_record, "version", version, .flags = FIELD_OMIT_EMPTY),
    FIELD_DATE(struct history_record, "time", wall_usec, .flags = FIELD_OMIT_EMPTY),
    FIELD_ENUM(struct history_record, "type", type, type_names),
    FIELD(struct history_record, "runner", runner, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field unknown_fields[] = {
    FIELD(struct history_record, "type", type_name),
    {0},
};

static const struct field job_fields[] = {
    FIELD(struct history_record, "enforced", is_enforced),
    FIELD_DATE(struct history_record, "started", start_wall_usec),
    FIELD_AS(&field_maybe_number, struct history_record, "seconds", seconds),
    FIELD_AS(&field_maybe_number, struct history_record, "uid", uid),
    FIELD_ARRAY(struct history_record, "container_users", container_users.items,
                container_users.count, container_user_fields),
    {0},
};

static const struct field cleanup_fields[] = {
    FIELD(struct history_record, "n_leftovers", cleanup.total),
    FIELD_LIST(struct history_record, "leftovers", cleanup.items, cleanup.count,
               late_leftover_fields),
    {0},
};

static const struct field outage_fields[] = {
    FIELD(struct history_record, "enforced", is_enforced),
    FIELD_DATE(struct history_record, "started", start_wall_usec),
    FIELD_AS(&field_maybe_number, struct history_record, "seconds", seconds),
    FIELD(struct history_record, "check", outage.check),
    FIELD_TEXT(struct history_record, "cause", outage.cause),
    FIELD_AS(&field_maybe_bool, struct history_record, "cost_job", outage.cost_job),
    FIELD(struct history_record, "resumed", outage.is_resumed),
    FIELD(struct history_record, "ongoing", outage.is_ongoing, .flags = FIELD_OMIT_EMPTY),
    {0},
};

static const struct field recovery_fields[] = {
    FIELD_TEXT(struct history_record, "event", recovery.event),
    FIELD_TEXT(struct history_record, "step", recovery.step, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct history_record, "attempt", recovery.attempt),
    FIELD_TEXT(struct history_record, "detail", recovery.detail),
    FIELD_TEXT(struct history_record, "check", recovery.check, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_record, "cause", recovery.cause, .flags = FIELD_OMIT_EMPTY),
    FIELD_TEXT(struct history_record, "gpus", recovery.gpus),
    {0},
};

static const struct field gpu_note_fields[] = {
    FIELD(struct history_record, "gpu", gpu.address),
    FIELD_ENUM(struct history_record, "event", gpu.kind, gpu_note_names),
    FIELD_TEXT(struct history_record, "name", gpu.name),
    FIELD_TEXT(struct history_record, "detail", gpu.detail),
    {0},
};

static const struct field *const fields_by_type[RECORD_TYPE_COUNT] = {
    [RECORD_UNKNOWN] = unknown_fields,   [RECORD_JOB] = job_fields,
    [RECORD_CLEANUP] = cleanup_fields,   [RECORD_OUTAGE] = outage_fields,
    [RECORD_RECOVERY] = recovery_fields, [RECORD_GPU] = gpu_note_fields,
};

bool job_failed_in_container_setup(const struct job_record *job) {
    return job->result == JOB_RESULT_FAILED &&
           streq(job->failed_step.name, "Initialize containers");
}

static const char *copy_text(const char *text) {
    return text ? xstrdup(text) : NULL;
}

void leftovers_add(struct leftovers *leftovers, const struct leftover *leftover) {
    leftovers->total++;
    if (leftovers->count < LEFTOVERS_MAX)
        *ARRAY_APPEND(leftovers->items, leftovers->count) =
            (struct leftover){.kind = copy_text(leftover->kind),
                              .what = copy_text(leftover->what),
                              .proof = copy_text(leftover->proof),
                              .outcome = copy_text(leftover->outcome),
                              .action = leftover->action,
                              .run_id = copy_text(leftover->run_id)};
}

void leftovers_done(struct leftovers *leftovers) {
    FOR_EACH(leftover, leftovers->items, leftovers->count)
        fields_release(late_leftover_fields, leftover);
    free(leftovers->items);
    *leftovers = (struct leftovers){0};
}

json_t *history_record_to_json(const struct history_record *record) {
    json_t *object = fields_write(heading_fields, record);

    fields_write_into(object, fields_by_type[record->type], record);
    if (record->type == RECORD_JOB)
        fields_write_into(object, job_record_fields, &record->job);
    /* FIELD_OMIT_EMPTY would leave out root's uid too. */
    if (!record->uid.is_known)
        json_object_del(object, "uid");
    /* A fault of no GPU has an empty "gpus", which FIELD_OMIT_EMPTY would leave out too. */
    if (record->type == RECORD_RECOVERY && !record->recovery.check)
        json_object_del(object, "gpus");
    return object;
}

int history_record_from_json(const json_t *object, struct history_record *ret) {
    *ret = (struct history_record){0};
    fields_read(heading_fields, ret, object);
    if (ret->version > HISTORY_VERSION) {
        *ret = (struct history_record){0};
        return -EPROTONOSUPPORT;
    }
    fields_read(fields_by_type[ret->type], ret, object);
    if (ret->type == RECORD_JOB)
        fields_read(job_record_fields, &ret->job, object);
    if (ret->type == RECORD_UNKNOWN && !*ret->type_name) {
        *ret = (struct history_record){0};
        return -EBADMSG;
    }
    return 0;
}

void history_record_done(struct history_record *record) {
    fields_release(fields_by_type[record->type], record);
    fields_release(job_record_fields, &record->job);
}

void history_record_hide_names(struct history_record *record, json_t *object) {
    json_t *cause;
    size_t i;

    json_array_clear(json_object_get(object, "leftovers"));
    json_array_foreach(json_object_get(object, "causes"), i, cause)
        json_object_set_new(cause, "text", json_null());
    if (record->type == RECORD_JOB)
        for (const struct field *field = job_record_fields; field->key; field++)
            if (field->flags & FIELD_PRIVATE)
                json_object_set_new(object, field->key, json_null());
    history_record_done(record);
    history_record_from_json(object, record);
}

bool outage_is_caught_fault(const struct history_record *record) {
    const struct outage_record *outage = &record->outage;

    return record->is_enforced && !outage->is_resumed && outage->cost_job.is_known &&
           !outage->cost_job.value && !streq(outage->check, OUTAGE_HOLD) &&
           !streq(outage->check, OUTAGE_RECOVERY) && !streq(outage->check, OUTAGE_DOWN);
}

#define ADD_LINE(lines, ...) json_array_append_new(lines, json_textf(__VA_ARGS__))

static void describe_leftovers(const struct leftovers *leftovers, json_t *lines) {
    FOR_EACH(leftover, leftovers->items, leftovers->count)
        ADD_LINE(lines, "  %s: %s%s (%s)", leftover->what ?: "",
                 leftover->action == LEFTOVER_FAILED ? "not cleaned: " : "",
                 leftover->outcome ?: "", leftover->proof ?: "");
    if (leftovers->total > leftovers->count)
        ADD_LINE(lines, "  and %" PRIu64 " more", leftovers->total - leftovers->count);
}

static void describe_gpus(const struct job_record *job, json_t *lines) {
    _cleanup_text_ struct text addresses = {0}, peaks = {0};
    uint64_t bytes = 0, celsius = 0;

    FOR_EACH(gpu, job->gpus, job->n_gpus) {
        text_join(&addresses, " ", "%s", gpu->address);
        bytes = MAX(bytes, gpu->peak_vram_bytes);
        celsius = MAX(celsius, gpu->peak_celsius);
    }
    if (bytes)
        text_addf(&peaks, "; peak VRAM %s", BYTES(bytes));
    if (celsius)
        text_addf(&peaks, "; peak temperature %" PRIu64 " C", celsius);
    if (addresses.length)
        ADD_LINE(lines, "  GPUs %s%s", addresses.data, text_string(&peaks));
    FOR_EACH(event, job->events, job->n_events)
        ADD_LINE(lines, "  %s: %s%s", *event->gpu ? event->gpu : "a GPU", event->text ?: "",
                 event->kind == GPU_EVENT_JOB_BUG ? " (a program's own bug, not the node's)" : "");
}

static void describe_result(const struct job_record *job, json_t *lines) {
    const struct failed_step *step = &job->failed_step;
    _cleanup_text_ struct text text = {0};

    if (job->result == JOB_RESULT_UNKNOWN)
        return;
    text_addf(&text, "%s", job_result_name(job->result));
    if (step->end_wall_usec) {
        text_addf(&text, "%s in step \"%s\"",
                  job->result == JOB_RESULT_FAILED ? "" : ", after it had failed", step->name);
        if (step->exit_code.is_known)
            text_addf(&text, " with exit code %" PRIu64, step->exit_code.value);
        text_addf(&text, ", at %s", DATE(step->end_wall_usec));
    }
    if (job->commit)
        text_addf(&text, "; commit %.12s", job->commit);
    if (job->event)
        text_addf(&text, "; event %s", job->event);
    ADD_LINE(lines, "  result: %s", text.data);
}

static void describe_job(const struct history_record *record, json_t *lines) {
    const struct job_record *job = &record->job;
    _cleanup_text_ struct text heading = {0};

    text_addf(&heading, "%s: job", job_outcome_name(job->outcome));
    if (!is_empty(job->repository))
        text_addf(&heading, " of %s", job->repository);
    if (!is_empty(job->workflow))
        text_addf(&heading, " (%s%s%s)", job->workflow, is_empty(job->name) ? "" : ", ",
                  job->name ?: "");
    text_addf(&heading, " on runner %s, begun %s", record->runner,
              record->start_wall_usec ? DATE(record->start_wall_usec) : "");
    if (record->seconds.is_known)
        text_addf(&heading, ", %" PRIu64 " s", record->seconds.value);
    ADD_LINE(lines, "%s%s", heading.data,
             job->hook_missed.value ? "; its completed hook never came" : "");

    if (!is_empty(job->url))
        ADD_LINE(lines, "  %s", job->url);
    else if (!is_empty(job->run_id))
        ADD_LINE(lines, "  run %s", job->run_id);
    describe_result(job, lines);
    if (!is_empty(job->cause))
        ADD_LINE(lines, "  cause: %s", job->cause);
    FOR_EACH(cause, job->causes.items, job->causes.count)
        if (!is_empty(cause->text))
            ADD_LINE(lines, "  during the job: %s", cause->text);
    describe_gpus(job, lines);
    describe_leftovers(&job->leftovers, lines);
}

static void describe_outage(const struct history_record *record, json_t *lines) {
    const struct outage_record *outage = &record->outage;
    const char *verb = outage->is_ongoing ? "has been" : "was", *held = "";

    if (!record->is_enforced)
        verb = "would have been";
    if (streq(outage->check, OUTAGE_HOLD))
        held = is_empty(outage->cause) ? "held" : "held: ";
    ADD_LINE(lines, "runner %s %s out of service for %" PRIu64 " s: %s%s", record->runner, verb,
             record->seconds.value, held, outage->cause ?: "");
}

static void describe_gpu_note(const struct gpu_note *note, json_t *lines) {
    static const char *const verbs[] = {
        [GPU_NOTE_UNKNOWN] = "was noted for",  [GPU_NOTE_FAULT] = "failed",
        [GPU_NOTE_LATCH] = "was latched by",   [GPU_NOTE_TEST_PASSED] = "passed the",
        [GPU_NOTE_TEST_FAILED] = "failed the",
    };
    bool is_test = note->kind == GPU_NOTE_TEST_PASSED || note->kind == GPU_NOTE_TEST_FAILED;

    ADD_LINE(lines, "GPU %s %s %s%s%s%s", note->address, verbs[note->kind], note->name ?: "",
             is_test ? " test" : "", is_empty(note->detail) ? "" : ": ", note->detail ?: "");
}

json_t *history_record_describe(const struct history_record *record) {
    json_t *lines = json_array();

    switch (record->type) {
    case RECORD_JOB:
        describe_job(record, lines);
        break;
    case RECORD_CLEANUP:
        ADD_LINE(lines, "cleanup on runner %s", record->runner);
        describe_leftovers(&record->cleanup, lines);
        break;
    case RECORD_OUTAGE:
        describe_outage(record, lines);
        break;
    case RECORD_RECOVERY:
        ADD_LINE(lines, "recovery %s, attempt %" PRIu64 ": %s: %s",
                 record->recovery.step ?: "command", record->recovery.attempt,
                 record->recovery.event ?: "", record->recovery.detail ?: "");
        break;
    case RECORD_GPU:
        describe_gpu_note(&record->gpu, lines);
        break;
    default:
        ADD_LINE(lines, "%s on runner %s", record->type_name, record->runner);
    }
    return lines;
}
