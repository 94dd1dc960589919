#include "node/storage/history-summary.h"

#include "common/clock.h"

#define LEAKS_SHOWN 10
/* Each pod is a runner, so there may be thousands. */
#define RUNNERS_SHOWN 64

struct history_summary history_summary_new(uint64_t since_wall_usec, uint64_t until_wall_usec) {
    return (struct history_summary){
        since_wall_usec,
        until_wall_usec,
        must(json_pack("{si si si si si si}", "total", 0, "clean", 0, "leaked", 0, "fault", 0,
                       "refused", 0, "would_refuse", 0)),
        must(json_object()),
        must(json_object()),
        UINT64_MAX,
        must(json_object())};
}

static void add_job(struct history_summary *summary, const json_t *job) {
    const char *repository = json_get_string(job, "repository"),
               *workflow = json_get_string(job, "workflow");

    json_add_u64(summary->jobs, "total", 1);
    json_add_u64(summary->jobs, json_get_string(job, "outcome"), 1);
    if (json_get_u64(job, "n_leftovers") == 0)
        return;

    _cleanup_free_ char *key = xasprintf("%s\n%s", repository, workflow);
    if (!json_object_get(summary->leaks, key))
        json_object_set_new(summary->leaks, key,
                            json_pack("{ss ss}", "repository", repository, "workflow", workflow));
    json_add_u64(json_object_get(summary->leaks, key), "jobs", 1);
    json_add_u64(json_object_get(summary->leaks, key), "leftovers",
                 json_get_u64(job, "n_leftovers"));
}

/* Only the part that lies within the period counts. */
static uint64_t outage_usec(const struct history_summary *summary, const json_t *outage) {
    return usec_between(MAX(json_get_date(outage, "started"), summary->since_wall_usec),
                        MIN(json_get_date(outage, "time"), summary->until_wall_usec));
}

static void add_outage(struct history_summary *summary, const json_t *outage) {
    const char *cause = json_get_string(outage, "check");
    bool enforced = json_get_bool(outage, "enforced");
    _cleanup_free_ char *key = xasprintf("%d%s", enforced, cause);
    uint64_t usec = outage_usec(summary, outage);

    if (!json_object_get(summary->outages, key))
        json_object_set_new(summary->outages, key,
                            json_pack("{ss sb}", "check", cause, "enforced", enforced));
    json_add_u64(json_object_get(summary->outages, key), "times",
                 !json_get_bool(outage, "resumed"));
    json_add_u64(json_object_get(summary->outages, key), "seconds", usec / USEC_PER_SEC);
}

bool outage_is_caught_fault(const json_t *record) {
    const char *check = json_get_string(record, "check");

    return json_get_bool(record, "enforced") && !json_get_bool(record, "resumed") &&
           json_is_false(json_object_get(record, "cost_job")) && !streq(check, "hold") &&
           !streq(check, "recovery") && !streq(check, OUTAGE_DOWN);
}

void history_summary_add_runner(struct history_summary *summary, const char *name) {
    if (!json_object_get(summary->runners, name))
        json_object_set_new(summary->runners, name,
                            json_pack("{ss si}", "name", name, "seconds_out", 0));
}

void history_summary_note(struct history_summary *summary, const json_t *record,
                          bool is_of_runner) {
    const char *name = json_get_string(record, "runner");
    uint64_t end_usec = json_get_date(record, "time"),
             start_usec = json_get_date(record, "started") ?: end_usec;

    summary->first_wall_usec = MIN(summary->first_wall_usec, start_usec ?: UINT64_MAX);
    if (!*name || !is_of_runner || end_usec + USEC_PER_SEC <= summary->since_wall_usec ||
        start_usec > summary->until_wall_usec)
        return;
    history_summary_add_runner(summary, name);
    if (!streq(json_get_string(record, "type"), "outage") || !json_get_bool(record, "enforced"))
        return;
    json_add_u64(json_object_get(summary->runners, name), "seconds_out",
                 outage_usec(summary, record) / USEC_PER_SEC);
    summary->n_caught += outage_is_caught_fault(record);
}

void history_summary_add(struct history_summary *summary, const json_t *record) {
    if (streq(json_get_string(record, "type"), "job"))
        add_job(summary, record);
    else if (streq(json_get_string(record, "type"), "outage"))
        add_outage(summary, record);
}

/* Takes the members with the largest `measure` out of `object`, and frees the rest. */
static json_t *take_largest(json_t *object, const char *measure, size_t count) {
    json_t *largest = must(json_array());

    while (json_object_size(object) > 0 && json_array_size(largest) < count) {
        const char *key, *best = NULL;
        const json_t *member;

        json_object_foreach(object, key, member)
            if (!best || json_get_u64(member, measure) >
                             json_get_u64(json_object_get(object, best), measure))
                best = key;
        json_array_append(largest, json_object_get(object, best));
        json_object_del(object, best);
    }
    json_decref(object);
    return largest;
}

/* The period reaches neither before the first record, nor into the future. */
static json_t *rate_runners(struct history_summary *summary, json_t **ret_mean) {
    uint64_t seconds = usec_between(MAX(summary->since_wall_usec, summary->first_wall_usec),
                                    MIN(summary->until_wall_usec, clock_usec(CLOCK_REALTIME))) /
                       USEC_PER_SEC;
    size_t count = json_object_size(summary->runners);
    const char *name;
    double sum = 0;
    json_t *runner;

    json_object_foreach(summary->runners, name, runner) {
        double share = seconds ? 1 - (double)MIN(json_get_u64(runner, "seconds_out"), seconds) /
                                         (double)seconds
                               : 1;

        json_object_set_new(runner, "availability", json_real(share));
        sum += share;
    }
    *ret_mean = count > 0 ? json_real(sum / (double)count) : json_null();
    return take_largest(summary->runners, "seconds_out", RUNNERS_SHOWN);
}

json_t *history_summary_finish(struct history_summary *summary, const char *node) {
    json_t *outages = take_largest(summary->outages, "seconds", SIZE_MAX), *outage, *mean,
           *runners = rate_runners(summary, &mean);
    size_t i;

    json_array_foreach(outages, i, outage)
        json_object_set_new(outage, "minutes",
                            json_u64((json_get_u64(outage, "seconds") + 30) / 60));
    return must(
        json_pack("{so so so so so so so so so}", "node", json_text(node), "availability", mean,
                  "runners", runners, "faults_caught", json_u64(summary->n_caught), "since",
                  json_date(summary->since_wall_usec), "until",
                  json_date(summary->until_wall_usec == UINT64_MAX ? 0 : summary->until_wall_usec),
                  "jobs", summary->jobs, "out_of_service", outages, "leaks",
                  take_largest(summary->leaks, "jobs", LEAKS_SHOWN)));
}
