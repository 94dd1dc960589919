#include "daemon/report/reports.h"

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "daemon/report/metrics.h"
#include "daemon/report/outages.h"

#define ORCHESTRATOR_MESSAGE_ID "b83f61d7c94e4a058d2a7e15f6c0934b"
#define FIRST_RETRY_USEC USEC_PER_SEC
#define ANSWER_MAX_BYTES (4 * MIB)

#define LOG_ABOUT(channel, priority, ...)                                        \
    log_fields(priority,                                                         \
               LOG_FIELDS("MESSAGE_ID", ORCHESTRATOR_MESSAGE_ID, "ORCHESTRATOR", \
                          (channel)->orchestrator->name),                        \
               __VA_ARGS__)

#define ORCHESTRATOR_ROW(symbol) &orchestrator_##symbol,
static const struct orchestrator *const table[] = {ORCHESTRATOR_LIST(ORCHESTRATOR_ROW)};

/* The child fills this in shared memory. A receipt may hold pointers, so it travels as JSON. */
struct answer {
    struct trouble trouble;
    char json[ANSWER_MAX_BYTES];
};

static int run_child(void *shared, void *userdata) {
    const struct channel *channel = userdata;
    const struct orchestrator *orchestrator = channel->orchestrator;
    struct delivery delivery = {.reports = channel->reports, .notes = json_array()};
    struct answer *answer = shared;
    int r = orchestrator->apply(&delivery, channel->order, channel->receipt);

    answer->trouble = delivery.trouble;
    json_dumpb(json_pack("[oo]", fields_write(orchestrator->receipt_fields, channel->receipt),
                         delivery.notes),
               answer->json, sizeof(answer->json) - 1, JSON_COMPACT);
    return r;
}

static void clear_struct(const struct field *fields, void *owner, size_t size) {
    fields_release(fields, owner);
    memset(owner, 0, size);
}

static void replace_receipt(struct channel *channel, const json_t *written) {
    const struct orchestrator *orchestrator = channel->orchestrator;

    clear_struct(orchestrator->receipt_fields, channel->receipt, orchestrator->receipt_size);
    fields_read(orchestrator->receipt_fields, channel->receipt, written);
}

/* A child that was killed has left no answer, and then the old receipt stands. */
static void take_answer(struct channel *channel, const struct answer *answer) {
    _cleanup_json_ json_t *content = json_loads(answer->json, 0, NULL);
    json_t *receipt, *notes, *note;
    size_t i;

    if (json_unpack(content, "[oo]", &receipt, &notes) < 0)
        return;
    replace_receipt(channel, receipt);
    json_array_foreach(notes, i, note)
        LOG_ABOUT(channel, LOG_NOTICE, "%s: %s", channel->orchestrator->name,
                  json_string_value(note));
}

static uint64_t spread(uint64_t usec) {
    return backoff_spread(usec, now_usec());
}

static void note_failure(struct channel *channel, int result, const struct trouble *trouble) {
    const char *problem = *trouble->text ? trouble->text : error_text(result);
    uint64_t wait_usec =
        backoff_pause_usec(trouble->wait_doubles ? MIN(channel->backoff.n_failures, 5) : 0,
                           trouble->wait_usec, USEC_NEVER);

    if (!channel->problem)
        LOG_ABOUT(channel, LOG_ERR, "%s: %s%s", channel->orchestrator->name, problem,
                  trouble->is_final ? "" : "; we will try again");
    replace_string(&channel->problem, xstrdup(problem));
    backoff_note_failure(&channel->backoff, now_usec(), spread(FIRST_RETRY_USEC),
                         spread(channel->orchestrator->last_retry_usec));
    /* The wait is first made a third longer, so that spread() cannot take it below what was asked.
     */
    channel->quiet_usec =
        wait_usec ? MAX(now_usec() + spread(wait_usec / 3 * 4 + 4), channel->backoff.due_usec) : 0;
}

static void note_success(struct channel *channel) {
    const struct orchestrator *orchestrator = channel->orchestrator;

    if (channel->problem)
        LOG_ABOUT(channel, LOG_NOTICE, "%s works again", orchestrator->name);
    free(TAKE_PTR(channel->problem));
    channel->quiet_usec = 0;
    channel->backoff = (struct backoff){.due_usec = USEC_NEVER};
    if (orchestrator->refresh_usec)
        channel->backoff.due_usec =
            now_usec() + orchestrator->refresh_usec(channel->reports->world->settings);
}

static void on_done(void *shared, int result, void *userdata) {
    struct channel *channel = userdata;
    const struct answer *answer = shared;
    const struct trouble *trouble = answer ? &answer->trouble : &(struct trouble){0};

    if (answer)
        take_answer(channel, answer);
    channel->has_given_up = trouble->is_final;
    if (result == -EINPROGRESS) {
        channel->is_due = true;
        channel->mark = store_mark(channel->reports->store);
    } else if (result == 0) {
        note_success(channel);
    } else {
        note_failure(channel, result, trouble);
    }
    node_wake(channel->reports->node);
}

static void channel_plan(struct channel *channel) {
    const struct orchestrator *orchestrator = channel->orchestrator;
    struct reports *reports = channel->reports;

    /* A running child has its own copy of the order. */
    clear_struct(orchestrator->order_fields, channel->order, orchestrator->order_size);

    enum plan plan = orchestrator->plan(reports, channel->receipt, channel->order);
    channel->is_on = plan != PLAN_OFF;
    if (channel->task)
        return;

    _cleanup_json_ json_t *before = TAKE_PTR(channel->written_order);
    if (plan != PLAN_WORK) {
        channel->is_due = false;
        if (plan == PLAN_OFF || !channel->has_given_up)
            free(TAKE_PTR(channel->problem));
        return;
    }
    channel->written_order = fields_write(orchestrator->order_fields, channel->order);
    if (!json_equal(channel->written_order, before)) {
        channel->is_due = true;
        /* An event is saved before it is sent, or a crash could send it again under a new id. */
        channel->mark = MAX(channel->mark, reports->events_mark);
    }
    channel->is_due = channel->is_due || node_has_reached(reports->node, channel->backoff.due_usec);
}

static void channel_send(struct channel *channel) {
    struct reports *reports = channel->reports;

    if (channel->task || !channel->is_due ||
        !node_has_reached(reports->node, channel->quiet_usec) ||
        !store_has_saved(reports->store, channel->mark))
        return;
    channel->is_due = false;
    task_start(node_event(reports->node),
               &(struct task_spec){.shared_size = sizeof(struct answer),
                                   .timeout_usec = channel->orchestrator->timeout_usec,
                                   .run = run_child,
                                   .on_done = on_done,
                                   .userdata = channel},
               &channel->task);
}

static void channel_done(struct channel *channel) {
    task_abandon(channel->task);
    fields_release(channel->orchestrator->order_fields, channel->order);
    fields_release(channel->orchestrator->receipt_fields, channel->receipt);
    free(channel->order);
    free(channel->receipt);
    json_decref(channel->written_order);
    free(channel->problem);
}

struct reports *reports_new(struct node *node, const struct store *store, struct recorder *recorder,
                            const struct loader *loader) {
    struct reports *reports = xcalloc(1, sizeof(*reports));

    *reports = (struct reports){
        .node = node,
        .world = node_world(node),
        .store = store,
        .recorder = recorder,
        .loader = loader,
        .journal = journal_new(),
        .counters = metrics_new(),
    };
    for (size_t i = 0; i < ORCHESTRATOR_COUNT; i++)
        reports->channels[i] = (struct channel){
            .orchestrator = table[i],
            .reports = reports,
            .order = xcalloc(1, table[i]->order_size),
            .receipt = xcalloc(1, MAX(table[i]->receipt_size, 1)),
        };
    return reports;
}

void reports_free(struct reports *reports) {
    if (!reports)
        return;
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        channel_done(channel);
    backlog_clear(&reports->events);
    backlog_clear(&reports->cluster_events);
    webhook_forget_verdicts(reports);
    metrics_free(reports->counters);
    journal_free(reports->journal);
    free(reports);
}

static bool has_settled_view(const struct node *node) {
    return node_is_ready(node) && node_is_settled(node);
}

void reports_take_stock(struct reports *reports) {
    journal_update(reports->journal, reports->node);
    if (!has_settled_view(reports->node))
        return;
    outages_update(reports);
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        channel_plan(channel);
}

void reports_send(struct reports *reports) {
    if (!has_settled_view(reports->node))
        return;
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        channel_send(channel);
}

void reports_reset(struct reports *reports, bool leaving) {
    reports->is_leaving = leaving;
    /* The new settings may name a receiver that takes what the old one refused. */
    if (reports->channels[ORCHESTRATOR_webhook].has_given_up)
        webhook_forget_verdicts(reports);
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT) {
        channel->is_due = true;
        channel->backoff.n_failures = 0;
    }
}

bool reports_are_leaving(const struct reports *reports) {
    return reports->is_leaving;
}

bool reports_are_idle(const struct reports *reports) {
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        if (channel->task ||
            (channel->is_due && channel->backoff.n_failures == 0 && !channel->quiet_usec))
            return false;
    return true;
}

bool reports_note_job_start(struct reports *reports, const struct runner *runner,
                            const struct history_record *record) {
    _cleanup_json_ json_t *job = history_record_to_json(record);

    /* A job that is only starting has no outcome yet, but the receiver hears whether it may run. */
    json_object_set_new(job, "proceed", json_boolean(record->job.outcome != JOB_OUTCOME_REFUSED));
    json_object_del(job, "outcome");
    json_object_del(job, "result");
    json_object_del(job, "failed_step");
    return webhook_add_job(reports, EVENT_JOB_STARTED, runner, job);
}

void reports_note_job_end(struct reports *reports, struct runner *runner,
                          const struct history_record *record) {
    _cleanup_json_ json_t *job = history_record_to_json(record);
    enum job_outcome outcome = record->job.outcome;

    if (outcome == JOB_OUTCOME_REFUSED || outcome == JOB_OUTCOME_FAULT)
        runner->lost_job_wall_usec = node_now(reports->node).wall_usec;
    metrics_count_job(reports->counters, runner, &record->job);
    webhook_add_job(reports, EVENT_JOB_COMPLETED, runner, job);
}

void reports_note_leftover(struct reports *reports, const char *remedy, const char *action) {
    metrics_count_cleanup(reports->counters, remedy, action);
}

void reports_note_hook(struct reports *reports, const char *hook, uint64_t usec) {
    metrics_count_hook(reports->counters, hook, usec);
}

char *reports_format_metrics(struct reports *reports) {
    return metrics_format(reports);
}

json_t *reports_describe_orchestrators(const struct reports *reports) {
    json_t *problems = must(json_object());

    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        if (channel->is_on)
            json_object_set_new(problems, channel->orchestrator->name, json_text(channel->problem));
    return problems;
}

void reports_add_problems(const struct reports *reports, json_t *problems) {
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        if (channel->problem)
            json_array_append_new(
                problems, json_textf("%s: %s", channel->orchestrator->name, channel->problem));
}

void reports_save(const struct reports *reports, json_t *state) {
    json_t *receipts = must(json_object());

    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        fields_write_into(receipts, channel->orchestrator->receipt_fields, channel->receipt);
    json_object_set_new(state, "remotes", receipts);
    json_object_set_new(state, "outages", outages_save(reports->world));
    json_object_set_new(state, STORE_EVENTS_KEY, backlog_save(&reports->events));
}

void reports_load(struct reports *reports, const json_t *state) {
    FOR_EACH(channel, reports->channels, ORCHESTRATOR_COUNT)
        replace_receipt(channel, json_object_get(state, "remotes"));
    outages_load(reports->world, json_object_get(state, "outages"));
    backlog_load(&reports->events, json_object_get(state, STORE_EVENTS_KEY));
}
