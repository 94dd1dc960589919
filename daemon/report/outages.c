#include "daemon/report/outages.h"

#include "daemon/jobs/job-record.h"
#include "daemon/report/metrics.h"

/* A job that was lost this shortly before its runner went out is taken to have met the same fault.
 */
#define SAME_FAULT_USEC (10 * USEC_PER_SEC)

const struct field outage_fields[] = {
    FIELD(struct outage, "enforced", is_enforced),
    FIELD_DATE(struct outage, "started", start_wall_usec),
    FIELD(struct outage, "check", check),
    FIELD(struct outage, "cause", cause),
    FIELD(struct outage, "cost_job", cost_job),
    FIELD(struct outage, "resumed", is_resumed),
    FIELD(struct outage, "interrupted", interrupted),
    {0},
};

/* The record borrows the outage's cause, and so must not be released. */
static struct history_record describe_until(const struct runner *runner, uint64_t wall_usec) {
    const struct outage *outage = &runner->outage;
    struct history_record record = {
        .type = RECORD_OUTAGE,
        .is_enforced = outage->is_enforced,
        .start_wall_usec = outage->start_wall_usec,
        .wall_usec = wall_usec,
        .seconds = known_number(usec_between(outage->start_wall_usec, wall_usec) / USEC_PER_SEC),
        .outage = {.cause = outage->cause,
                   .cost_job = known_bool(outage->cost_job),
                   .is_resumed = outage->is_resumed},
    };

    COPY_STRING(record.runner, runner->name);
    COPY_STRING(record.outage.check, outage->check);
    return record;
}

/* A runner that we stopped, and that waits for a test, keeps the outage for which we stopped it. */
static bool has_outage_for_being_down(struct node *node, const struct runner *runner) {
    return runner->settings.runner.enrolled && runner_is_down(node, runner) &&
           !(runner->stopped_by_us && runner->placement.side == SIDE_AS_IS);
}

/* Names what the runner is out for. The name is empty if the runner is in service. */
static const char *find_check(const struct runner *runner) {
    const struct placement *placement = &runner->placement;

    if (!runner->settings.runner.enrolled || placement->deserved != SIDE_OUT)
        return "";
    if (placement->reason == REASON_HOLD)
        return "hold";
    return placement->reason == REASON_RECOVERY ? "recovery" : runner->standing.cause->check;
}

static char *find_cause(const struct runner *runner, const char *check) {
    if (streq(check, OUTAGE_DOWN))
        return xstrdup("no listener is running");
    if (runner->placement.reason == REASON_RECOVERY)
        return xstrdup("the node is drained for a repair");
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
    struct moment now = node_now(reports->node);
    bool is_down = has_outage_for_being_down(reports->node, runner);
    const char *check = is_down ? OUTAGE_DOWN : find_check(runner);
    bool is_undecided = !is_down && runner->is_present && runner->settings.runner.enrolled &&
                        runner->placement.deserved == SIDE_AS_IS,
         is_enforced = is_down || runner->placement.side == SIDE_OUT;

    /* After our own restart, a runner that is still down has not yet been missed for long enough
     * to count as down, but its outage must not end for that. */
    if (!*check && streq(outage->check, OUTAGE_DOWN) &&
        (runner->down_since_usec || !node_is_ready(reports->node)))
        is_undecided = true;
    outage->cost_job |=
        *outage->check && (has_unrecorded_loss(runner) ||
                           runner->lost_job_wall_usec + SAME_FAULT_USEC > outage->start_wall_usec);
    if (*outage->check && reports->outages_counted_usec)
        metrics_count_outage(reports->counters, runner, outage->check,
                             now.usec - reports->outages_counted_usec);
    /* No outage begins while a job still runs, since the runner could take no other anyway. */
    if (is_undecided || (!*outage->check && job_runs_steps(runner_live_job(runner))) ||
        (streq(check, outage->check) && (!*check || outage->is_enforced == is_enforced)))
        return;

    if (*outage->check) {
        struct history_record record = describe_until(runner, now.wall_usec);

        if (outage_is_caught_fault(&record))
            metrics_count_caught_fault(reports->counters);
        recorder_queue(reports->recorder, &record);
    }

    struct outage next = {.cause = *check ? find_cause(runner, check) : NULL,
                          .is_enforced = is_enforced,
                          .is_resumed = streq(check, outage->interrupted),
                          .start_wall_usec = now.wall_usec};
    COPY_STRING(next.check, check);
    if (is_down && !*outage->check)
        next.start_wall_usec -= now.usec - runner->down_since_usec;
    /* A fault that goes on after a hold must not be counted as a second one. */
    if (streq(check, "hold") && outage->is_enforced)
        COPY_STRING(next.interrupted, outage->check);
    free(outage->cause);
    *outage = next;
}

void outages_update(struct reports *reports) {
    FOR_EACH(runner, reports->world->all_runners, reports->world->n_all_runners)
        update(reports, *runner);
    reports->outages_counted_usec = node_now(reports->node).usec;
}

json_t *outages_ongoing(struct node *node) {
    const struct world *world = node_world(node);
    json_t *records = must(json_array());

    FOR_EACH(runner, world->all_runners, world->n_all_runners) {
        if (!*(*runner)->outage.check)
            continue;
        struct history_record record = describe_until(*runner, node_now(node).wall_usec);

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
        json_t *item = must(json_pack("{ss ss}", "type", "outage", "runner", (*runner)->name));

        fields_write_into(item, outage_fields, &(*runner)->outage);
        json_object_set_new(saved, (*runner)->name, item);
    }
    return saved;
}

void outages_load(struct world *world, const json_t *saved) {
    const json_t *item;
    const char *name;

    json_object_foreach((json_t *)saved, name, item)
        fields_read(outage_fields, &world_expect_runner(world, name)->outage, item);
}
