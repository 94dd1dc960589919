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

static const struct field result_fields[] = {
    FIELD(struct result_counts, "succeeded", of[JOB_RESULT_SUCCEEDED]),
    FIELD(struct result_counts, "failed", of[JOB_RESULT_FAILED]),
    FIELD(struct result_counts, "cancelled", of[JOB_RESULT_CANCELLED]),
    FIELD(struct result_counts, "unknown", of[JOB_RESULT_UNKNOWN]),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD(struct gpu_summary, "address", address),
    FIELD_STRUCT(struct gpu_summary, "identity", identity, gpu_identity_fields),
    FIELD(struct gpu_summary, "removed", has_left),
    FIELD_STRUCT(struct gpu_summary, "results", results, result_fields),
    FIELD(struct gpu_summary, "jobs_lost", n_jobs_lost),
    {0},
};

static const struct field runner_fields[] = {
    FIELD(struct runner_summary, "name", name),
    FIELD_STRUCT(struct runner_summary, "results", results, result_fields),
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
    FIELD_STRUCT(struct history_summary, "results", results, result_fields),
    FIELD_LIST(struct history_summary, "gpus", gpus, n_gpus, gpu_fields),
    FIELD_STRUCT(struct history_summary, "versions", versions, versions_fields),
    FIELD_LIST(struct history_summary, "out_of_service", outages, n_outages, outage_fields),
    FIELD_LIST(struct history_summary, "leaks", leaks, n_leaks, leak_fields),
    {0},
};

bool job_is_lost_to_gpu(const struct job_record *job, const char *address) {
    if (job->result == JOB_RESULT_SUCCEEDED)
        return false;
    FOR_EACH(event, job->events, job->n_events)
        if (streq(event->gpu, address) &&
            (event->kind == GPU_EVENT_UNCORRECTABLE || event->kind == GPU_EVENT_HANG ||
             event->kind == GPU_EVENT_RESET || event->kind == GPU_EVENT_FATAL))
            return true;
    FOR_EACH(cause, job->causes.items, job->causes.count)
        if (streq(cause->gpu, address))
            return true;
    /* The cause of a refusal or a fault is a finding, which names its GPU. */
    return (job->outcome == JOB_OUTCOME_REFUSED || job->outcome == JOB_OUTCOME_FAULT) &&
           job->cause && strstr(job->cause, address);
}

struct tally {
    const struct gpu_stays *stays;
    struct history_summary summary;
    uint64_t since_wall_usec, until_wall_usec;
    uint64_t first_wall_usec; /* of the whole history */
    /* Each index is a tsearch() tree of `struct position`, as a list may be too long to scan. */
    void *runner_index, *outage_index, *leak_index, *gpu_index;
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

struct tally *tally_new(uint64_t since_wall_usec, uint64_t until_wall_usec,
                        const struct gpu_stays *stays) {
    return xmemdup(&(struct tally){.stays = stays,
                                   .summary = HISTORY_SUMMARY_EMPTY,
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

/* A GPU whose identity is not known is counted by its address. */
static struct gpu_summary *find_gpu(struct tally *tally, const char *address, uint64_t wall_usec) {
    struct history_summary *summary = &tally->summary;
    const struct gpu_stay *stay = stays_find(tally->stays, address, wall_usec),
                          *last = stay ? stays_last_of_part(tally->stays, stay) : NULL;
    char key[PCI_ADDRESS_SIZE];

    COPY_STRING(key, address);
    if (last)
        PRINT_STRING(key, "stay %td", last - tally->stays->items);

    size_t index = find_index(&tally->gpu_index, key, summary->n_gpus);
    if (index == summary->n_gpus) {
        struct gpu_summary *gpu = ARRAY_APPEND(summary->gpus, summary->n_gpus);

        if (last)
            *gpu = (struct gpu_summary){.identity = last->identity,
                                        .has_left = last->until_wall_usec != 0};
        COPY_STRING(gpu->address, last ? last->address : address);
    }
    return &summary->gpus[index];
}

static void add_result(struct tally *tally, const struct history_record *record) {
    const struct job_record *job = &record->job;

    tally->summary.results.of[job->result]++;
    if (*record->runner)
        find_runner(tally, record->runner)->results.of[job->result]++;
    FOR_EACH(given, job->gpus, job->n_gpus) {
        struct gpu_summary *gpu = find_gpu(tally, given->address, record_start_usec(record));

        gpu->results.of[job->result]++;
        gpu->n_jobs_lost += job_is_lost_to_gpu(job, given->address);
    }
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
    if (record->type == RECORD_JOB) {
        add_job(tally, &record->job);
        add_result(tally, record);
    } else if (record->type == RECORD_OUTAGE) {
        add_outage(tally, record);
    }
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

static bool is_worse_gpu(const struct gpu_summary *a, const struct gpu_summary *b) {
    if (a->n_jobs_lost != b->n_jobs_lost)
        return a->n_jobs_lost > b->n_jobs_lost;
    return a->results.of[JOB_RESULT_FAILED] > b->results.of[JOB_RESULT_FAILED];
}

static bool is_worse_runner(const struct runner_summary *a, const struct runner_summary *b) {
    if (a->seconds_out != b->seconds_out)
        return a->seconds_out > b->seconds_out;
    return a->results.of[JOB_RESULT_FAILED] > b->results.of[JOB_RESULT_FAILED];
}

static bool is_worse_outage(const struct outage_summary *a, const struct outage_summary *b) {
    return a->seconds > b->seconds;
}

static bool is_worse_leak(const struct leak_summary *a, const struct leak_summary *b) {
    return a->n_jobs > b->n_jobs;
}

/* Cuts a list to its `limit` worst items, and puts the worst first. Equal items keep their
 * sequence, which qsort() does not promise. */
#define KEEP_WORST(items, count, is_worse, limit, fields)                                   \
    do {                                                                                    \
        for (size_t place = 0; place < MIN(count, limit); place++) {                        \
            size_t worst = place;                                                           \
                                                                                            \
            for (size_t i = place + 1; i < (count); i++)                                    \
                if (is_worse(&(items)[i], &(items)[worst]))                                 \
                    worst = i;                                                              \
            __typeof__(*(items)) moved = (items)[worst];                                    \
            memmove(&(items)[place + 1], &(items)[place], (worst - place) * sizeof(moved)); \
            (items)[place] = moved;                                                         \
        }                                                                                   \
        while ((count) > (limit))                                                           \
            fields_release(fields, &(items)[--(count)]);                                    \
    } while (0)

struct history_summary tally_finish(struct tally *tally) {
    rate_runners(tally);

    struct history_summary summary = tally->summary;
    summary.since_wall_usec = tally->since_wall_usec;
    summary.until_wall_usec = tally->until_wall_usec == UINT64_MAX ? 0 : tally->until_wall_usec;
    KEEP_WORST(summary.gpus, summary.n_gpus, is_worse_gpu, GPU_STAYS_MAX, gpu_fields);
    KEEP_WORST(summary.runners, summary.n_runners, is_worse_runner, RUNNERS_SHOWN, runner_fields);
    KEEP_WORST(summary.outages, summary.n_outages, is_worse_outage, SIZE_MAX, outage_fields);
    KEEP_WORST(summary.leaks, summary.n_leaks, is_worse_leak, LEAKS_SHOWN, leak_fields);

    tdestroy(tally->runner_index, free_position);
    tdestroy(tally->outage_index, free_position);
    tdestroy(tally->leak_index, free_position);
    tdestroy(tally->gpu_index, free_position);
    free(tally);
    return summary;
}
