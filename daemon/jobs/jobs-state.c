#include "daemon/jobs/jobs-state.h"

#include "daemon/jobs/container-users.h"
#include "daemon/jobs/job-record.h"

static json_t *save_span(const struct job *job) {
    return must(json_pack(
        "{sI sI sI sI sI sI sI ss ss so so sI sb}", "admitted_usec",
        (json_int_t)job->admitted_wall_usec, "over_ticks", (json_int_t)job->over.ticks,
        "start_usec", (json_int_t)job->start_wall_usec, "over_usec",
        (json_int_t)job->over.moment.wall_usec, "end_ticks", (json_int_t)job->end_ticks, "end_usec",
        (json_int_t)job->end_wall_usec, "tracking", (json_int_t)job->tracking_digest, "run_id",
        job->run_id, "docker_label", job->docker_label, "checkout", json_text(job->checkout),
        "container_users", container_users_to_json(&job->container_users), "tidied_usec",
        (json_int_t)job->tidied_wall_usec, "observed", job->was_observed));
}

static void load_span(struct job *job, const json_t *saved) {
    job->start_wall_usec =
        json_get_u64(saved, "start_usec") ?: process_start_wall_usec(job->worker);
    job->over.moment.wall_usec = json_get_u64(saved, "over_usec");
    job->admitted_wall_usec = json_get_u64(saved, "admitted_usec");
    job->over.ticks = json_get_u64(saved, "over_ticks");
    job->end_ticks = json_get_u64(saved, "end_ticks");
    job->end_wall_usec = json_get_u64(saved, "end_usec");
    job->tracking_digest = (uint64_t)json_integer_value(json_object_get(saved, "tracking"));
    COPY_STRING(job->run_id, json_get_string(saved, "run_id"));
    COPY_STRING(job->docker_label, json_get_string(saved, "docker_label"));
    COPY_STRING(job->checkout, json_get_string(saved, "checkout"));
    job->container_users = container_users_from_json(json_object_get(saved, "container_users"));
    job->tidied_wall_usec = json_get_u64(saved, "tidied_usec");
    job->was_observed = json_get_bool(saved, "observed");
}

static json_t *save_job(const struct runner *runner, struct job *job) {
    /* A copy, or the store would not see it change. */
    if (!json_equal(job->record, job->saved_record)) {
        json_decref(job->saved_record);
        job->saved_record = json_deep_copy(job->record);
    }
    return must(json_pack(
        "{sI sI ss so sb sb sb sb so so sO?}", "seen_ticks", (json_int_t)job->seen_ticks,
        "seen_usec", (json_int_t)job->seen_wall_usec, "runner", runner->name, "worker",
        process_id_to_json(job->worker), "admitted", job->admitted_wall_usec > 0, "refused",
        job_was_refused(job), "ending", job_is_ending(job), "ended", !job_is_live(job), "fault",
        json_text(job->fault), "span", save_span(job), "record", job->saved_record));
}

json_t *jobs_save(const struct world *world) {
    json_t *jobs = must(json_array());

    /* A job that has had no answer yet is found again by its worker. Leaving it out spares the
     * started hook a save. */
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job->state > JOB_WAITING)
                json_array_append_new(jobs, save_job(*runner, job));
    return jobs;
}

static enum job_state find_state(const json_t *saved, const struct job *job) {
    if (json_get_bool(saved, "ended"))
        return job->record ? JOB_EXITED : JOB_RECORDED;
    if (json_get_bool(saved, "ending"))
        return job->over.moment.wall_usec ? JOB_OVER : JOB_ENDING;
    return json_get_bool(saved, "refused") ? JOB_REFUSED : JOB_RUNNING;
}

static struct job load_job(const struct world *world, const json_t *saved) {
    const json_t *record = json_object_get(saved, "record");
    struct job job = {.state_usec = now_usec(),
                      .worker = process_id_from_json(json_object_get(saved, "worker")),
                      .seen_ticks = json_get_u64(saved, "seen_ticks"),
                      .seen_wall_usec = json_get_u64(saved, "seen_usec"),
                      .record = json_is_object(record) ? json_deep_copy(record) : NULL};

    load_span(&job, json_object_get(saved, "span"));
    job.state = find_state(saved, &job);
    if (job_is_over(&job))
        job.over.moment.usec = job.state_usec;
    if (json_get_bool(saved, "admitted") && !job.admitted_wall_usec)
        job.admitted_wall_usec = job.start_wall_usec;
    if (job.state == JOB_RECORDED)
        job.tidied_wall_usec = job.tidied_wall_usec ?: job.end_wall_usec;
    else if (*json_get_string(saved, "fault"))
        job.fault = xstrdup(json_get_string(saved, "fault"));
    if (job_is_live(&job)) {
        job.record = job.record ?: job_record_new(world);
        job.end_ticks = job.end_wall_usec = UINT64_MAX;
    }
    return job;
}

/* Only what began before it was last seen counts as its own. */
static void end_unseen(struct job *job, struct job_time now) {
    uint64_t end_wall_usec = MAX(job->seen_wall_usec, job->over.moment.wall_usec);

    job_record_end(job->record, job_is_ending(job), 0);
    job_advance(job, JOB_EXITS, now);
    job->end_ticks = job->seen_ticks;
    job->end_wall_usec = end_wall_usec;
    job->tidied_wall_usec = MAX(end_wall_usec, 1);
}

void jobs_load(struct world *world, const json_t *saved, bool same_boot) {
    struct job_time now = {moment_now(), ticks_now()};
    const json_t *item;
    size_t i;

    json_array_foreach(saved, i, item) {
        struct job job = load_job(world, item);

        if (!same_boot && job.state < JOB_ENDING && !job.fault)
            job.fault = xstrdup("the node went down during the job");
        if (!same_boot)
            job.worker = (struct process_id){0};
        if (job_is_live(&job) && !process_is_alive(job.worker))
            end_unseen(&job, now);
        /* What was made while there was no daemon is no finished job's. */
        if (!job_is_live(&job) && !job.tidied_wall_usec)
            job.tidied_wall_usec = MAX(job.end_wall_usec, job.seen_wall_usec);
        if (!same_boot)
            job_advance(&job, JOB_IS_TIDIED, now);
        runner_add_job(world_expect_runner(world, json_get_string(item, "runner")), job);
    }
}
