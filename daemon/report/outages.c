#include "daemon/report/outages.h"

#include "daemon/jobs/job-record.h"
#include "daemon/report/metrics.h"

/* A job that ended this shortly before its runner went out met the same fault. */
#define SAME_FAULT_USEC (10 * USEC_PER_SEC)

/* The record borrows the outage's cause. */
static struct history_record describe(const struct runner *runner) {
    const struct outage *outage = &runner->outage;
    struct history_record record = {.type = RECORD_OUTAGE,
                                    .is_enforced = outage->is_enforced,
                                    .start_wall_usec = outage->start_wall_usec,
                                    .outage = {.cause = outage->cause,
                                               .cost_job = known_bool(outage->cost_job),
                                               .is_resumed = outage->is_resumed}};

    COPY_STRING(record.runner, runner->name);
    COPY_STRING(record.outage.check, outage->check);
    return record;
}

static struct history_record describe_until(const struct runner *runner, uint64_t wall_usec) {
    struct history_record record = describe(runner);

    record.wall_usec = wall_usec;
    record.seconds = known_number(usec_between(record.start_wall_usec, wall_usec) / USEC_PER_SEC);
    return record;
}

/* A runner that we took out keeps that outage while it waits for a test. */
static bool has_outage_for_being_down(struct node *node, const struct runner *runner) {
    return runner->settings.runner.enrolled && runner_is_down(node, runner) &&
           !(runner->stopped_by_us && runner->placement.side == SIDE_AS_IS);
}

/* Empty if it is in service. */
static const char *find_check(const struct runner *runner) {
    const struct placement *placement = &runner->placement;

    if (!runner->settings.runner.enrolled || placement->deserved != SIDE_OUT)
        return "";
    return placement->reason == REASON_HOLD       ? "hold"
           : placement->reason == REASON_RECOVERY ? "recovery"
                                                  : runner->standing.cause->check;
}

static char *find_cause(const struct runner *runner, const char *check) {
    if (streq(check, OUTAGE_DOWN))
        return xstrdup("no listener is running");
    if (runner->placement.reason == REASON_RECOVERY)
        return xstrdup("another runner's fault needs the recovery command");
    return runner->placement.hold ? xstrdup(runner->placement.hold->reason)
                                  : finding_describe(runner->standing.cause);
}

static bool has_unrecorded_loss(const struct runner *runner) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job->record && (job->fault || job_was_refused(job)))
            return true;
    return false;
}

static void update(struct reports *reports, struct runner *runner) {
    struct outage *outage = &runner->outage;
    struct moment now = reports->node->now;
    bool is_down = has_outage_for_being_down(reports->node, runner);
    const char *check = is_down ? OUTAGE_DOWN : find_check(runner);
    bool is_undecided = !is_down && runner->is_present && runner->settings.runner.enrolled &&
                        runner->placement.deserved == SIDE_AS_IS,
         is_enforced = is_down || runner->placement.side == SIDE_OUT;

    /* After our own restart, the runner has not yet been missed for long enough. */
    if (!*check && streq(outage->check, OUTAGE_DOWN) &&
        (runner->down_since_usec || !reports->node->is_ready))
        is_undecided = true;
    outage->cost_job |=
        *outage->check && (has_unrecorded_loss(runner) ||
                           runner->lost_job_wall_usec + SAME_FAULT_USEC > outage->start_wall_usec);
    if (*outage->check && reports->outages_counted_usec)
        metrics_count_outage(reports, runner, outage->check,
                             now.usec - reports->outages_counted_usec);
    /* While its job runs, a runner is not yet missed. */
    if (is_undecided || (!*outage->check && job_runs_steps(runner_live_job(runner))) ||
        (streq(check, outage->check) && (!*check || outage->is_enforced == is_enforced)))
        return;

    if (*outage->check) {
        struct history_record record = describe_until(runner, now.wall_usec);

        if (outage_is_caught_fault(&record))
            metrics_count_caught_fault(reports);
        recorder_queue(reports->recorder, &record);
    }

    struct outage next = {.cause = *check ? find_cause(runner, check) : NULL,
                          .is_enforced = is_enforced,
                          .is_resumed = streq(check, outage->interrupted),
                          .start_wall_usec = now.wall_usec};
    COPY_STRING(next.check, check);
    if (is_down && !*outage->check)
        next.start_wall_usec -= now.usec - runner->down_since_usec;
    if (streq(check, "hold") && outage->is_enforced)
        COPY_STRING(next.interrupted, outage->check);
    free(outage->cause);
    *outage = next;
}

void outages_update(struct reports *reports) {
    FOR_EACH(runner, reports->node->world.all_runners, reports->node->world.n_all_runners)
        update(reports, *runner);
    reports->outages_counted_usec = reports->node->now.usec;
}

json_t *outages_ongoing(const struct node *node) {
    json_t *records = must(json_array());

    FOR_EACH(runner, node->world.all_runners, node->world.n_all_runners) {
        if (!*(*runner)->outage.check)
            continue;
        struct history_record record = describe_until(*runner, node->now.wall_usec);

        record.version = HISTORY_VERSION;
        record.outage.is_ongoing = true;
        json_array_append_new(records, history_record_to_json(&record));
    }
    return records;
}

json_t *outages_save(const struct world *world) {
    json_t *saved = must(json_object());

    FOR_EACH(runner, world->all_runners, world->n_all_runners) {
        if (!*(*runner)->outage.check)
            continue;
        struct history_record record = describe(*runner);
        json_t *item = history_record_to_json(&record);

        json_object_del(item, "seconds");
        json_object_set_new(item, "interrupted", json_text((*runner)->outage.interrupted));
        json_object_set_new(saved, (*runner)->name, item);
    }
    return saved;
}

void outages_load(struct world *world, const json_t *saved) {
    const json_t *item;
    const char *name;

    json_object_foreach((json_t *)saved, name, item) {
        struct outage *outage = &world_expect_runner(world, name)->outage;

        COPY_STRING(outage->check, json_get_string(item, "check"));
        replace_string(&outage->cause, xstrdup(json_get_string(item, "cause")));
        outage->is_enforced = json_get_bool(item, "enforced");
        outage->cost_job = json_get_bool(item, "cost_job");
        outage->is_resumed = json_get_bool(item, "resumed");
        COPY_STRING(outage->interrupted, json_get_string(item, "interrupted"));
        outage->start_wall_usec = json_get_date(item, "started");
    }
}
