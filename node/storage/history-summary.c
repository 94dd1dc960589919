#include "node/storage/history-summary.h"

#include <search.h>

#include "common/clock.h"

#define LEAKS_SHOWN 10
/* Each pod is a runner, so there may be thousands. */
#define RUNNERS_SHOWN 64

static const struct field job_count_fields[] = {
    FIELD(struct history_summary, "total", n_jobs),
    FIELD(struct history_summary, "clean", n_jobs_by_outcome[JOB_OUTCOME_CLEAN]),
    FIELD(struct history_summary, "leaked", n_jobs_by_outcome[JOB_OUTCOME_LEAKED]),
    FIELD(struct history_summary, "fault", n_jobs_by_outcome[JOB_OUTCOME_FAULT]),
    FIELD(struct history_summary, "refused", n_jobs_by_outcome[JOB_OUTCOME_REFUSED]),
    FIELD(struct history_summary, "would_refuse", n_jobs_by_outcome[JOB_OUTCOME_WOULD_REFUSE]),
    {0},
};

static const struct field runner_fields[] = {
    FIELD(struct runner_summary, "name", name),
    FIELD(struct runner_summary, "seconds_out", seconds_out),
    FIELD(struct runner_summary, "availability", availability),
    {0},
};

static const struct field outage_fields[] = {
    FIELD(struct outage_summary, "check", check),
    FIELD(struct outage_summary, "enforced", is_enforced),
    FIELD(struct outage_summary, "times", times),
    FIELD(struct outage_summary, "seconds", seconds),
    FIELD(struct outage_summary, "minutes", minutes),
    {0},
};

static const struct field leak_fields[] = {
    FIELD(struct leak_summary, "repository", repository),
    FIELD(struct leak_summary, "workflow", workflow),
    FIELD(struct leak_summary, "jobs", n_jobs),
    FIELD(struct leak_summary, "leftovers", n_leftovers),
    {0},
};

const struct field history_summary_fields[] = {
    FIELD(struct history_summary, "node", node),
    FIELD(struct history_summary, "availability", availability),
    FIELD_LIST(struct history_summary, "runners", runners, n_runners, runner_fields),
    FIELD(struct history_summary, "faults_caught", n_faults_caught),
    FIELD_DATE(struct history_summary, "since", since_wall_usec),
    FIELD_DATE(struct history_summary, "until", until_wall_usec),
    FIELD_GROUP("jobs", job_count_fields),
    FIELD_LIST(struct history_summary, "out_of_service", outages, n_outages, outage_fields),
    FIELD_LIST(struct history_summary, "leaks", leaks, n_leaks, leak_fields),
    {0},
};

void history_summary_done(struct history_summary *summary) {
    fields_release(history_summary_fields, summary);
}

struct tally {
    struct history_summary summary;
    uint64_t since_wall_usec, until_wall_usec;
    uint64_t first_wall_usec; /* of the whole history */
    /* The indexes are tsearch() trees of `struct position`, as the lists may be too long to scan.
     */
    void *runner_index, *outage_index, *leak_index;
};

struct position {
    char *key;
    size_t index;
};

static int compare_positions(const void *a, const void *b) {
    return strcmp(((const struct position *)a)->key, ((const struct position *)b)->key);
}

static void free_position(void *position) {
    free(((struct position *)position)->key);
    free(position);
}

/* Returns the key's index in a list of `count` items. A new key gets the index `count`. */
static size_t find_index(void **tree, const char *key, size_t count) {
    struct position wanted = {.key = (char *)key, .index = count};
    struct position **found = must(tsearch(&wanted, tree, compare_positions));

    if (*found == &wanted) {
        *found = xmemdup(&wanted, sizeof(wanted));
        (*found)->key = xstrdup(key);
    }
    return (*found)->index;
}

struct tally *tally_new(uint64_t since_wall_usec, uint64_t until_wall_usec) {
    return xmemdup(&(struct tally){.summary = HISTORY_SUMMARY_EMPTY,
                                   .since_wall_usec = since_wall_usec,
                                   .until_wall_usec = until_wall_usec,
                                   .first_wall_usec = UINT64_MAX},
                   sizeof(struct tally));
}

static struct runner_summary *find_runner(struct tally *tally, const char *name) {
    struct history_summary *summary = &tally->summary;
    size_t index = find_index(&tally->runner_index, name, summary->n_runners);

    if (index == summary->n_runners)
        ARRAY_APPEND(summary->runners, summary->n_runners)->name = xstrdup(name);
    return &summary->runners[index];
}

void tally_add_runner(struct tally *tally, const char *name) {
    find_runner(tally, name);
}

static uint64_t seconds_within_period(const struct tally *tally,
                                      const struct history_record *outage) {
    return usec_between(MAX(outage->start_wall_usec, tally->since_wall_usec),
                        MIN(outage->wall_usec, tally->until_wall_usec)) /
           USEC_PER_SEC;
}

void tally_add_time(struct tally *tally, const struct history_record *record, bool is_of_runner) {
    tally->first_wall_usec = MIN(tally->first_wall_usec, record_start_usec(record) ?: UINT64_MAX);
    if (!*record->runner || !is_of_runner ||
        !record_is_within(record, tally->since_wall_usec, tally->until_wall_usec))
        return;

    struct runner_summary *runner = find_runner(tally, record->runner);
    if (record->type != RECORD_OUTAGE || !record->is_enforced)
        return;
    runner->seconds_out += seconds_within_period(tally, record);
    tally->summary.n_faults_caught += outage_is_caught_fault(record);
}

static void add_job(struct tally *tally, const struct job_record *job) {
    struct history_summary *summary = &tally->summary;
    const char *repository = job->repository ?: "", *workflow = job->workflow ?: "";

    summary->n_jobs++;
    summary->n_jobs_by_outcome[job->outcome]++;
    if (job->leftovers.total == 0)
        return;

    _cleanup_free_ char *key = xasprintf("%s\n%s", repository, workflow);
    size_t index = find_index(&tally->leak_index, key, summary->n_leaks);
    if (index == summary->n_leaks)
        *ARRAY_APPEND(summary->leaks, summary->n_leaks) =
            (struct leak_summary){.repository = xstrdup(repository), .workflow = xstrdup(workflow)};
    summary->leaks[index].n_jobs++;
    summary->leaks[index].n_leftovers += job->leftovers.total;
}

static void add_outage(struct tally *tally, const struct history_record *record) {
    struct history_summary *summary = &tally->summary;
    _cleanup_free_ char *key = xasprintf("%d%s", record->is_enforced, record->outage.check);
    size_t index = find_index(&tally->outage_index, key, summary->n_outages);

    if (index == summary->n_outages)
        *ARRAY_APPEND(summary->outages, summary->n_outages) = (struct outage_summary){
            .check = xstrdup(record->outage.check), .is_enforced = record->is_enforced};

    struct outage_summary *outages = &summary->outages[index];
    outages->times += !record->outage.is_resumed;
    outages->seconds += seconds_within_period(tally, record);
    outages->minutes = (outages->seconds + 30) / 60;
}

void tally_add_match(struct tally *tally, const struct history_record *record) {
    if (record->type == RECORD_JOB)
        add_job(tally, &record->job);
    else if (record->type == RECORD_OUTAGE)
        add_outage(tally, record);
}

/* The period reaches neither before the first record, nor into the future. */
static void rate_runners(struct tally *tally) {
    struct history_summary *summary = &tally->summary;
    uint64_t seconds = usec_between(MAX(tally->since_wall_usec, tally->first_wall_usec),
                                    MIN(tally->until_wall_usec, clock_usec(CLOCK_REALTIME))) /
                       USEC_PER_SEC;
    double sum = 0;

    FOR_EACH(runner, summary->runners, summary->n_runners) {
        runner->availability =
            seconds ? 1 - (double)MIN(runner->seconds_out, seconds) / (double)seconds : 1;
        sum += runner->availability;
    }
    if (summary->n_runners > 0)
        summary->availability = sum / (double)summary->n_runners;
}

/* Cuts a list to the `limit` items with the largest `measure`, and puts the largest first. Items
 * with equal measures keep their sequence, which qsort() does not promise. */
#define KEEP_LARGEST(items, count, measure, limit, fields)                                   \
    do {                                                                                     \
        for (size_t place = 0; place < MIN(count, limit); place++) {                         \
            size_t best = place;                                                             \
                                                                                             \
            for (size_t i = place + 1; i < (count); i++)                                     \
                if ((items)[i].measure > (items)[best].measure)                              \
                    best = i;                                                                \
            __typeof__(*(items)) largest = (items)[best];                                    \
            memmove(&(items)[place + 1], &(items)[place], (best - place) * sizeof(largest)); \
            (items)[place] = largest;                                                        \
        }                                                                                    \
        while ((count) > (limit))                                                            \
            fields_release(fields, &(items)[--(count)]);                                     \
    } while (0)

struct history_summary tally_finish(struct tally *tally) {
    rate_runners(tally);

    struct history_summary summary = tally->summary;
    summary.since_wall_usec = tally->since_wall_usec;
    summary.until_wall_usec = tally->until_wall_usec == UINT64_MAX ? 0 : tally->until_wall_usec;
    KEEP_LARGEST(summary.runners, summary.n_runners, seconds_out, RUNNERS_SHOWN, runner_fields);
    KEEP_LARGEST(summary.outages, summary.n_outages, seconds, SIZE_MAX, outage_fields);
    KEEP_LARGEST(summary.leaks, summary.n_leaks, n_jobs, LEAKS_SHOWN, leak_fields);

    tdestroy(tally->runner_index, free_position);
    tdestroy(tally->outage_index, free_position);
    tdestroy(tally->leak_index, free_position);
    free(tally);
    return summary;
}
