/* Saves the runners' jobs, and loads them after a restart.
 *
 * The saved times and marks are the proof on which cleanup deletes things. So a job that ended
 * while there was no daemon is taken to have ended when it was last seen. */
#include "daemon/jobs/job-record.h"
#include "daemon/jobs/jobs.h"

/* In the state, a record's events are an object with a key for each GPU and kind. */
static json_t *write_events(const struct job_record *record) {
    json_t *events = json_object();

    FOR_EACH(event, record->events, record->n_events) {
        char key[64];

        PRINT_STRING(key, "%s %s", event->gpu, gpu_event_kind_name(event->kind));
        json_object_set_new(events, key, fields_write(gpu_event_fields, event));
    }
    return events;
}

static void read_events(struct job_record *record, json_t *events) {
    const json_t *event;
    const char *key;

    json_object_foreach(events, key, event)
        fields_read(gpu_event_fields, ARRAY_APPEND(record->events, record->n_events), event);
}

/* Beside its rows, the "baseline" has an array of error counts under each GPU's address. */
static const struct field baseline_fields[] = {
    FIELD(struct open_record, "kernel_usec", kernel_usec),
    FIELD_STRUCT(struct open_record, "origin", origin, job_origin_fields),
    FIELD(struct open_record, "remembered", is_remembered, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct open_record, "has_engine", watch.has_engine),
    FIELD(struct open_record, "engine_usec", watch.engine_wall_usec),
    {0},
};

static json_t *write_baseline(const struct open_record *record) {
    json_t *object = fields_write(baseline_fields, record);

    FOR_EACH(baseline, record->baselines, record->n_baselines) {
        json_t *counts = json_array();

        FOR_EACH(count, baseline->counts, ERROR_KINDS)
            json_array_append_new(counts, json_u64(*count));
        json_object_set_new(object, baseline->gpu, counts);
    }
    return object;
}

static void read_baseline(struct open_record *record, json_t *object) {
    const json_t *counts;
    const char *address;

    fields_read(baseline_fields, record, object);
    json_object_foreach(object, address, counts) {
        if (!json_is_array(counts))
            continue;

        struct error_baseline *baseline = ARRAY_APPEND(record->baselines, record->n_baselines);
        COPY_STRING(baseline->gpu, address);
        for (size_t i = 0; i < ERROR_KINDS; i++)
            baseline->counts[i] = (uint64_t)json_integer_value(json_array_get(counts, i));
    }
}

static const struct field unclaimed_fields[] = {
    FIELD_LIST(struct open_record, "unclaimed", unclaimed.items, unclaimed.count, leftover_fields),
    {0},
};

static json_t *write_record(const struct field *field, const void *member) {
    const struct open_record *record = *(struct open_record *const *)member;

    if (!record)
        return json_null();

    json_t *object = fields_write(job_record_fields, &record->facts);
    fields_write_into(object, unclaimed_fields, record);
    json_object_set_new(object, "events", write_events(&record->facts));
    json_object_set_new(object, "baseline", write_baseline(record));
    return object;
}

static void read_record(const struct field *field, void *member, const json_t *object,
                        bool same_boot) {
    if (!json_is_object(object))
        return;

    struct open_record *record = xcalloc(1, sizeof(*record));
    fields_read(job_record_fields, &record->facts, object);
    fields_read(unclaimed_fields, record, object);
    read_events(&record->facts, json_object_get(object, "events"));
    read_baseline(record, json_object_get(object, "baseline"));
    *(struct open_record **)member = record;
}

static const struct field_type field_record = {.write = write_record, .read = read_record};

/* The three signed rows use all 64 bits, so that UINT64_MAX is saved as -1. */
static const struct field span_fields[] = {
    FIELD(struct job, "admitted_usec", admitted_wall_usec),
    FIELD(struct job, "over_ticks", over.ticks),
    FIELD(struct job, "start_usec", start_wall_usec),
    FIELD(struct job, "over_usec", over.moment.wall_usec),
    FIELD_AS(&field_signed, struct job, "end_ticks", end_ticks),
    FIELD_AS(&field_signed, struct job, "end_usec", end_wall_usec),
    FIELD_AS(&field_signed, struct job, "tracking", tracking_digest),
    FIELD(struct job, "run_id", run_id),
    FIELD(struct job, "docker_label", docker_label),
    FIELD(struct job, "checkout", checkout),
    FIELD_ARRAY(struct job, "container_users", container_users.items, container_users.count,
                container_user_fields),
    FIELD(struct job, "tidied_usec", tidied_wall_usec),
    FIELD(struct job, "observed", was_observed),
    {0},
};

/* A job's state is saved as four flags, from which find_state() works it out again. */
struct saved_job {
    char runner[RUNNER_NAME_SIZE];
    bool is_admitted, is_refused, is_ending, has_ended;
    struct job job;
};

static const struct field saved_job_fields[] = {
    FIELD(struct saved_job, "seen_ticks", job.seen_ticks),
    FIELD(struct saved_job, "seen_usec", job.seen_wall_usec),
    FIELD(struct saved_job, "runner", runner),
    FIELD(struct saved_job, "worker", job.worker),
    FIELD(struct saved_job, "admitted", is_admitted),
    FIELD(struct saved_job, "refused", is_refused),
    FIELD(struct saved_job, "ending", is_ending),
    FIELD(struct saved_job, "ended", has_ended),
    FIELD(struct saved_job, "fault", job.fault),
    FIELD_STRUCT(struct saved_job, "span", job, span_fields),
    FIELD_AS(&field_record, struct saved_job, "record", job.record),
    {0},
};

static json_t *save_job(const struct runner *runner, const struct job *job) {
    struct saved_job saved = {.is_admitted = job->admitted_wall_usec > 0,
                              .is_refused = job_was_refused(job),
                              .is_ending = job_is_ending(job),
                              .has_ended = !job_is_live(job),
                              .job = *job};

    COPY_STRING(saved.runner, runner->name);
    return fields_write(saved_job_fields, &saved);
}

json_t *jobs_save(const struct world *world) {
    json_t *jobs = json_array();

    /* A job that has had no answer yet is found again by its worker. It is left out, so that the
     * started hook causes one save less. */
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job->state > JOB_WAITING)
                json_array_append_new(jobs, save_job(*runner, job));
    return jobs;
}

static enum job_state find_state(const struct saved_job *saved) {
    if (saved->has_ended)
        return saved->job.record ? JOB_EXITED : JOB_RECORDED;
    if (saved->is_ending)
        return saved->job.over.moment.wall_usec ? JOB_OVER : JOB_ENDING;
    return saved->is_refused ? JOB_REFUSED : JOB_RUNNING;
}

/* Works out the members that are not saved, and those that an earlier release did not save. */
static struct job restore_job(const struct world *world, const struct saved_job *saved) {
    struct job job = saved->job;

    job.state = find_state(saved);
    job.state_usec = now_usec();
    job.start_wall_usec = job.start_wall_usec ?: process_start_wall_usec(job.worker);
    if (job_is_over(&job))
        job.over.moment.usec = job.state_usec;
    if (saved->is_admitted && !job.admitted_wall_usec)
        job.admitted_wall_usec = job.start_wall_usec;
    if (job.state == JOB_RECORDED) {
        job.tidied_wall_usec = job.tidied_wall_usec ?: job.end_wall_usec;
        job_done(&job);
    }
    if (job_is_live(&job)) {
        job.record = job.record ?: job_record_new(world);
        job.end_ticks = job.end_wall_usec = UINT64_MAX;
    }
    return job;
}

/* Ends a job whose worker exited while there was no daemon. Nobody knows when that was, so only
 * what began before the job was last seen counts as its own. */
static void end_unseen(struct job *job, struct job_time now) {
    uint64_t end_wall_usec = MAX(job->seen_wall_usec, job->over.moment.wall_usec);

    job_record_end(job, job_is_ending(job), 0);
    job_advance(job, JOB_EXITS, now);
    job->end_ticks = job->seen_ticks;
    job->end_wall_usec = end_wall_usec;
    job->tidied_wall_usec = MAX(end_wall_usec, 1);
}

void jobs_load(struct world *world, const json_t *saved, bool same_boot) {
    struct job_time now = {.moment = moment_now(), .ticks = ticks_now()};
    const json_t *item;
    size_t i;

    json_array_foreach(saved, i, item) {
        struct saved_job saved_job = {0};

        fields_read(saved_job_fields, &saved_job, item);
        struct job job = restore_job(world, &saved_job);

        if (!same_boot && job.state < JOB_ENDING && !job.fault)
            job.fault = xstrdup("the node went down during the job");
        if (!same_boot)
            job.worker = (struct process_id){0};
        if (job_is_live(&job) && !process_is_alive(job.worker))
            end_unseen(&job, now);
        /* A file that was made while there was no daemon must not count as this job's. */
        if (!job_is_live(&job) && !job.tidied_wall_usec)
            job.tidied_wall_usec = MAX(job.end_wall_usec, job.seen_wall_usec);
        if (!same_boot)
            job_advance(&job, JOB_IS_TIDIED, now);
        runner_add_job(world_expect_runner(world, saved_job.runner), job);
    }
}
