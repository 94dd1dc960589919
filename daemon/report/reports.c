#include "daemon/report/reports.h"

#include "daemon/report/channel.h"
#include "daemon/report/events.h"
#include "daemon/report/journal.h"
#include "daemon/report/metrics.h"
#include "daemon/report/outages.h"

#define ORCHESTRATOR_ROW(symbol) &orchestrator_##symbol,
static const struct orchestrator *const table[] = {ORCHESTRATOR_LIST(ORCHESTRATOR_ROW)};

#define FOR_EACH_CHANNEL(channel, reports) FOR_EACH(channel, (reports)->channels, ELEMENTSOF(table))

struct reports *reports_new(struct node *node, const struct store *store, struct recorder *recorder,
                            const struct loader *loader) {
    struct reports *reports = xcalloc(1, sizeof(*reports));

    *reports = (struct reports){node,
                                store,
                                recorder,
                                loader,
                                .counters = must(json_object()),
                                .channels = xcalloc(ELEMENTSOF(table), sizeof(struct channel)),
                                .troubles = must(json_object())};
    for (size_t i = 0; i < ELEMENTSOF(table); i++)
        reports->channels[i] = (struct channel){table[i], reports};
    return reports;
}

void reports_free(struct reports *reports) {
    if (!reports)
        return;
    FOR_EACH_CHANNEL(channel, reports)
    channel_done(channel);
    backlog_clear(&reports->events);
    json_decref(reports->counters);
    json_decref(reports->queued_verdicts);
    json_decref(reports->troubles);
    json_decref(reports->logged_findings);
    json_decref(reports->logged_verdicts);
    free(reports->status_line);
    free(reports->channels);
    free(reports);
}

static bool has_settled_view(const struct node *node) {
    return node->is_ready && !node->must_reshape;
}

void reports_take_stock(struct reports *reports) {
    journal_update(reports);
    if (!has_settled_view(reports->node))
        return;
    outages_update(reports);
    FOR_EACH_CHANNEL(channel, reports)
    channel_plan(channel);
}

void reports_send(struct reports *reports) {
    if (has_settled_view(reports->node))
        FOR_EACH_CHANNEL(channel, reports)
    channel_send(channel);
}

void reports_reset(struct reports *reports, bool leaving) {
    reports->leaving = leaving;
    FOR_EACH_CHANNEL(channel, reports) {
        /* So that the verdicts which were refused are sent again. */
        if (channel->has_given_up)
            json_decref(TAKE_PTR(reports->queued_verdicts));
        channel->is_due = true;
        channel->backoff.n_failures = 0;
    }
}

bool reports_are_idle(const struct reports *reports) {
    FOR_EACH_CHANNEL(channel, reports)
    if (channel->task ||
        (channel->is_due && channel->backoff.n_failures == 0 && !channel->quiet_usec))
        return false;
    return true;
}

bool reports_note_job_start(struct reports *reports, const struct runner *runner,
                            const struct history_record *record) {
    _cleanup_json_ json_t *job = history_record_to_json(record);

    json_object_set_new(job, "proceed", json_boolean(record->job.outcome != JOB_OUTCOME_REFUSED));
    json_object_del(job, "outcome");
    return events_add_job(reports, "job_started", runner, job);
}

void reports_note_job_end(struct reports *reports, struct runner *runner,
                          const struct history_record *record) {
    _cleanup_json_ json_t *job = history_record_to_json(record);
    enum job_outcome outcome = record->job.outcome;

    if (outcome == JOB_OUTCOME_REFUSED || outcome == JOB_OUTCOME_FAULT)
        runner->lost_job_wall_usec = reports->node->now.wall_usec;
    metrics_count_job(reports, runner, job_outcome_name(outcome));
    events_add_job(reports, "job_completed", runner, job);
}

void reports_note_leftover(struct reports *reports, const char *remedy, const char *action) {
    metrics_count_cleanup(reports, remedy, action);
}

void reports_note_hook(struct reports *reports, const char *hook, uint64_t usec) {
    metrics_count_hook(reports, hook, usec);
}

char *reports_format_metrics(struct reports *reports) {
    return metrics_format(reports);
}

json_t *reports_describe_orchestrators(const struct reports *reports) {
    return must(json_copy(reports->troubles));
}

void reports_add_problems(const struct reports *reports, json_t *problems) {
    FOR_EACH_CHANNEL(channel, reports)
    if (channel->problem)
        json_array_append_new(problems,
                              json_textf("%s: %s", channel->orchestrator->name, channel->problem));
}

void reports_save(const struct reports *reports, json_t *state) {
    json_t *receipts = must(json_object());

    FOR_EACH_CHANNEL(channel, reports)
    if (json_object_size(channel->receipt) > 0)
        json_object_set(receipts, channel->orchestrator->name, channel->receipt);
    json_object_set_new(state, "remotes", receipts);
    json_object_set_new(state, "outages", outages_save(&reports->node->world));
    json_object_set_new(state, STORE_EVENTS_KEY, backlog_save(&reports->events));
}

void reports_load(struct reports *reports, const json_t *state) {
    FOR_EACH_CHANNEL(channel, reports)
    channel->receipt =
        json_copy_object(json_object_get(state, "remotes"), channel->orchestrator->name);
    outages_load(&reports->node->world, json_object_get(state, "outages"));
    backlog_load(&reports->events, json_object_get(state, STORE_EVENTS_KEY));
}
