/* What is saved of each job. */
#include "daemon/jobs/container-users.h"
#include "daemon/jobs/job-record.h"

static json_t *save_span(const struct job_span *span) {
    return must(json_pack(
        "{sI sI sI sI sI sI sI ss ss so so sI}", "admitted_usec",
        (json_int_t)span->admitted_wall_usec, "over_ticks", (json_int_t)span->over_ticks,
        "start_usec", (json_int_t)span->start_wall_usec, "over_usec",
        (json_int_t)span->over_wall_usec, "end_ticks", (json_int_t)span->end_ticks, "end_usec",
        (json_int_t)span->end_wall_usec, "tracking", (json_int_t)span->tracking_digest, "run_id",
        span->run_id, "docker_label", span->docker_label, "checkout", json_text(span->checkout),
        "container_users", container_users_to_json(&span->container_users), "tidied_usec",
        (json_int_t)span->tidied_wall_usec));
}

static void load_span(struct job_span *span, const json_t *saved) {
    span->start_wall_usec =
        json_get_u64(saved, "start_usec") ?: process_start_wall_usec(span->worker);
    span->over_wall_usec = json_get_u64(saved, "over_usec");
    span->admitted_wall_usec = json_get_u64(saved, "admitted_usec");
    span->over_ticks = json_get_u64(saved, "over_ticks");
    span->end_ticks = json_get_u64(saved, "end_ticks");
    span->end_wall_usec = json_get_u64(saved, "end_usec");
    span->tracking_digest = (uint64_t)json_integer_value(json_object_get(saved, "tracking"));
    COPY_STRING(span->run_id, json_get_string(saved, "run_id"));
    COPY_STRING(span->docker_label, json_get_string(saved, "docker_label"));
    COPY_STRING(span->checkout, json_get_string(saved, "checkout"));
    span->container_users = container_users_from_json(json_object_get(saved, "container_users"));
    span->tidied_wall_usec = json_get_u64(saved, "tidied_usec");
}

static json_t *save_job(struct job *job) {
    /* A copy, or the store would not see it change. */
    if (!json_equal(job->record, job->saved_record)) {
        json_decref(job->saved_record);
        job->saved_record = json_deep_copy(job->record);
    }
    return must(json_pack(
        "{sI sI ss so sb sb sb sb so so sO?}", "seen_ticks", (json_int_t)job->seen_ticks,
        "seen_usec", (json_int_t)job->seen_wall_usec, "runner", job->runner, "worker",
        process_id_to_json(job->span.worker), "admitted", job->admitted, "refused", job->refused,
        "ending", job->phase == JOB_ENDING, "ended", job->phase == JOB_NONE, "fault",
        json_text(job->fault), "span", save_span(&job->span), "record", job->saved_record));
}

json_t *jobs_save(const struct daemon *daemon) {
    json_t *jobs = must(json_array());

    /* A job that has had no answer yet is found again by its worker. Leaving it out spares the
     * started hook a save. */
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        if (job->admitted || job->refused || job->phase == JOB_NONE)
            json_array_append_new(jobs, save_job(job));
    return jobs;
}

static void load_job(struct daemon *daemon, struct job *job, const json_t *saved) {
    const json_t *record = json_object_get(saved, "record");

    COPY_STRING(job->runner, json_get_string(saved, "runner"));
    job->span.worker = process_id_from_json(json_object_get(saved, "worker"));
    load_span(&job->span, json_object_get(saved, "span"));
    job->seen_ticks = json_get_u64(saved, "seen_ticks");
    job->seen_wall_usec = json_get_u64(saved, "seen_usec");
    job->admitted = json_get_bool(saved, "admitted");
    job->refused = json_get_bool(saved, "refused");
    job->phase = json_get_bool(saved, "ended")    ? JOB_NONE
                 : json_get_bool(saved, "ending") ? JOB_ENDING
                 : job->refused                   ? JOB_AT_GATE
                                                  : JOB_RUNNING;
    job->phase_usec = daemon->node->now.usec;
    job->over_usec = job->span.over_wall_usec ? job->phase_usec : 0;
    job->fault = *json_get_string(saved, "fault") ? xstrdup(json_get_string(saved, "fault")) : NULL;
    job->record = json_is_object(record) ? json_deep_copy(record) : NULL;
    if (job->phase == JOB_NONE && !job->record && !job->span.tidied_wall_usec)
        job->span.tidied_wall_usec = job->span.end_wall_usec;
    if (job->phase == JOB_NONE)
        return;
    job->record = job->record ?: job_record_new(&daemon->node->world);
    job->span.end_ticks = job->span.end_wall_usec = UINT64_MAX;
}

void jobs_load(struct daemon *daemon, const json_t *saved, bool same_boot) {
    const json_t *item;
    size_t i;

    daemon->node->now = moment_now();
    json_array_foreach(saved, i, item) {
        struct job *job = ARRAY_APPEND(daemon->jobs, daemon->n_jobs);

        load_job(daemon, job, item);
        if (!same_boot && job->phase != JOB_NONE && job->phase != JOB_ENDING && !job->fault)
            job->fault = xstrdup("the node went down during the job");
        if (!same_boot)
            job->span.worker = (struct process_id){0};
        if (job->phase != JOB_NONE && !process_is_alive(job->span.worker))
            job_close(daemon, job, false);
    }
}
