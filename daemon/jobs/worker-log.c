#include "daemon/jobs/worker-log.h"

/* An entry begins like "[2025-06-01 12:00:00Z INFO Source] ". */
#define SOURCE_OFFSET 27

/* These are the runner's own names for its first step, and for that of the completed hook. */
#define SET_UP_STEP "Set up job"
#define COMPLETED_HOOK_STEP "Complete runner"

static uint64_t date_of_entry(const struct worker_log *log) {
    struct tm date = {0};

    return strptime(log->line, "[%F %TZ", &date) ? (uint64_t)MAX(timegm(&date), 0) * USEC_PER_SEC
                                                 : 0;
}

static enum job_result parse_result(const char *word) {
    if (after_prefix(word, "Succeeded"))
        return JOB_RESULT_SUCCEEDED;
    if (after_prefix(word, "Failed"))
        return JOB_RESULT_FAILED;
    return after_prefix(word, "Canceled") ? JOB_RESULT_CANCELLED : JOB_RESULT_UNKNOWN;
}

/* The name lacks its closing quote if it was cut, or if it goes on in the next line. */
static void begin_step(struct worker_log *log, const char *name) {
    log->step = (struct failed_step){.start_wall_usec = date_of_entry(log)};
    PRINT_STRING(log->step.name, "%.*s", (int)(strlen(name) - ends_with(name, "'")), name);
}

static void begin_worker(struct worker_log *log, const char *version) {
    if (++log->n_workers == 1)
        begin_step(log, SET_UP_STEP);
}

static void begin_message(struct worker_log *log, const char *rest) {
    log->is_in_message = true;
}

/* A step may run more processes after the one that failed it, so a code of 0 replaces nothing. */
static void end_process(struct worker_log *log, const char *rest) {
    const char *code = after_prefix(rest + strspn(rest, DIGITS), " with exit code ");
    uint64_t number = code ? strtoull(code, NULL, 10) : 0;

    if (number > 0 && number <= UINT8_MAX)
        log->step.exit_code = known_number(number);
}

static void fail_step(struct worker_log *log, const char *rest) {
    if (log->failed_step.end_wall_usec)
        return;
    log->failed_step = log->step;
    log->failed_step.end_wall_usec = date_of_entry(log);
}

/* The state is empty for as long as all has gone well. */
static void note_state(struct worker_log *log, const char *state) {
    log->result = streq(state, "'") ? JOB_RESULT_SUCCEEDED : parse_result(state);
}

static void end_job(struct worker_log *log, const char *result) {
    log->result = parse_result(result);
    log->has_ended = true;
    if (log->result == JOB_RESULT_SUCCEEDED)
        log->failed_step = (struct failed_step){0};
}

static void fail_set_up(struct worker_log *log, const char *rest) {
    log->has_failed_set_up = true;
    fail_step(log, rest);
    end_job(log, "Failed");
}

static void cancel_set_up(struct worker_log *log, const char *rest) {
    end_job(log, "Canceled");
}

/* How each entry begins, from its source on. A step that fails under `continue-on-error` does not
 * update the job's result, and one that timed out does. */
static const struct {
    const char *opening;
    void (*take)(struct worker_log *log, const char *rest);
} entries[] = {
    {"Worker] Version: ", begin_worker},
    {"Worker] Job message:", begin_message},
    {"StepsRunner] Processing step: DisplayName='", begin_step},
    {"ProcessInvokerWrapper] Finished process ", end_process},
    {"StepsRunner] Update job result with current step result 'Failed'", fail_step},
    {"StepsRunner] Current state: job state = '", note_state},
    {"JobRunner] Job initialize failed.", fail_set_up},
    {"JobRunner] Job is cancelled during initialize.", cancel_set_up},
    {"JobRunner] Job result after all job steps finish: ", end_job},
};

static void take_entry(struct worker_log *log) {
    const char *source = log->line + SOURCE_OFFSET;

    log->is_in_message = log->is_in_github_context = false;
    FOR_EACH(entry, entries, ELEMENTSOF(entries)) {
        /* Comparing the first letters here spares most of the calls in a long log. */
        const char *rest = *source == *entry->opening ? after_prefix(source, entry->opening) : NULL;

        if (rest && (log->n_workers > 0 || entry->take == begin_worker))
            entry->take(log, rest);
    }
}

/* The job's message is indented JSON, in which the `github` context is a list of {"k", "v"}. The
 * event's payload uses some of the same keys, but lies deeper. The message also holds the job's
 * scripts and variables, so only the members of a description are taken from it. */
static void take_message_line(struct worker_log *log) {
    const char *key = after_prefix(log->line, "          \"k\": \""),
               *value = after_prefix(log->line, "          \"v\": ");

    if (strspn(log->line, " ") <= 4)
        log->is_in_github_context = streq(log->line, "    \"github\": {");
    if (!log->is_in_github_context)
        return;
    if (key)
        PRINT_STRING(log->context_key, "%.*s", (int)strcspn(key, "\""), key);
    if (value) {
        _cleanup_json_ json_t *pair = json_object();

        json_object_set_new(pair, log->context_key, json_loads(value, JSON_DECODE_ANY, NULL));
        fields_read(job_description_fields, &log->description, pair);
    }
}

static void take_line(struct worker_log *log) {
    log->line[log->line_length] = '\0';
    if (log->line_length > SOURCE_OFFSET && *log->line == '[')
        take_entry(log);
    else if (log->is_in_message)
        take_message_line(log);
    log->line_length = 0;
}

void worker_log_feed(struct worker_log *log, const char *data, size_t size) {
    while (size > 0 && log->n_workers <= 1) {
        const char *newline = memchr(data, '\n', size);
        size_t length = newline ? (size_t)(newline - data) : size;
        size_t kept = MIN(length, sizeof(log->line) - 1 - log->line_length);

        memcpy(log->line + log->line_length, data, kept);
        log->line_length += kept;
        if (!newline)
            return;
        take_line(log);
        data += length + 1;
        size -= length + 1;
    }
}

enum job_result worker_log_result(const struct worker_log *log, bool has_exited) {
    bool is_complete =
        log->has_ended || (!has_exited && streq(log->step.name, COMPLETED_HOOK_STEP));

    return log->result == JOB_RESULT_SUCCEEDED && !is_complete ? JOB_RESULT_UNKNOWN : log->result;
}
