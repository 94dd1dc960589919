#include "daemon/report/outages.h"

#include "daemon/report/metrics.h"

struct reason {
    const char *check; /* NULL if it is in service */
    char *cause;
    bool undecided;
};

static struct reason find_reason(const struct daemon *daemon, const struct runner *runner) {
    const struct node *node = daemon->node;
    const struct standing *standing = node_standing(node, runner);
    const struct hold *hold = policy_find_hold(&node->policy, runner->name);
    const struct finding *cause = node_cause(node, runner);
    enum placement placement = runner->settings.runner.enrolled
                                   ? standing_deserves(standing, &runner->settings, node->now.usec)
                                   : PLACE_IN;

    if (placement == PLACE_IN && recovery_wants_out(&daemon->recovery, runner))
        return (struct reason){"recovery",
                               xstrdup("another runner's fault needs the recovery command")};
    if (placement != PLACE_OUT)
        return (struct reason){.undecided = placement == PLACE_AS_IS};
    if (hold)
        return (struct reason){"hold", xstrdup(hold->reason)};
    /* A hold that was lifted in this pass is still in the standing. */
    return cause ? (struct reason){cause->check, finding_describe(cause)}
                 : (struct reason){.undecided = true};
}

static json_t *ended_now(const struct daemon *daemon, const json_t *outage) {
    uint64_t wall_usec = daemon->node->now.wall_usec;
    json_t *record = must(json_copy((json_t *)outage));

    json_object_set_new(record, "time", json_date(wall_usec));
    json_object_set_new(
        record, "seconds",
        json_u64((usec_between(json_get_date(outage, "started"), wall_usec) / USEC_PER_SEC)));
    return record;
}

/* A new object each time, or the store would not see the change. */
static void replace(struct daemon *daemon, const char *name, json_t *outage) {
    _cleanup_json_ json_t *old = daemon->outages;

    if (json_object_get(old, name))
        recorder_add(&daemon->recorder, ended_now(daemon, json_object_get(old, name)));
    daemon->outages = must(json_copy(old));
    if (outage)
        json_object_set_new(daemon->outages, name, outage);
    else
        json_object_del(daemon->outages, name);
}

static void update(struct daemon *daemon, const struct runner *runner) {
    const json_t *open = json_object_get(daemon->outages, runner->name);
    struct reason reason = find_reason(daemon, runner);
    _cleanup_free_ char *cause = reason.cause;

    if (open && daemon->outages_counted_usec)
        metrics_count_outage(daemon, runner, json_get_string(open, "check"),
                             daemon->node->now.usec - daemon->outages_counted_usec);
    /* While its job runs, a runner is not yet missed. */
    if (reason.undecided || (!open && (!reason.check || runner->phase == JOB_RUNNING)) ||
        (open && streq_ptr(reason.check, json_get_string(open, "check")) &&
         json_get_bool(open, "enforced") == runner_is_enforced(runner)))
        return;
    replace(daemon, runner->name,
            !reason.check ? NULL
                          : json_pack("{ss ss sb so ss so}", "type", "outage", "runner",
                                      runner->name, "enforced", runner_is_enforced(runner),
                                      "started", json_date(daemon->node->now.wall_usec), "check",
                                      reason.check, "cause", json_text(cause)));
}

void outages_update(struct daemon *daemon) {
    _cleanup_json_ json_t *before = json_incref(daemon->outages);
    const json_t *outage;
    const char *name;

    if (!daemon->ready || daemon->node->must_reshape)
        return;
    FOR_EACH(runner, daemon->node->world.runners, daemon->node->world.n_runners)
        update(daemon, *runner);
    daemon->outages_counted_usec = daemon->node->now.usec;
    json_object_foreach(before, name, outage)
        if (!node_find_runner(daemon->node, name))
            replace(daemon, name, NULL);
}

json_t *outages_ongoing(const struct daemon *daemon) {
    json_t *records = must(json_array());
    const json_t *outage;
    const char *name;

    json_object_foreach(daemon->outages, name, outage) {
        json_t *record = ended_now(daemon, outage);

        json_object_set_new(record, "version", json_integer(HISTORY_VERSION));
        json_object_set_new(record, "ongoing", json_true());
        json_array_append_new(records, record);
    }
    return records;
}
