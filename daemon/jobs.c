#include "daemon/jobs.h"

struct job *job_find(const struct daemon *daemon, struct process_id worker) {
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        if (process_id_equal(job->worker, worker))
            return job;
    return NULL;
}

static void show_in_world(struct daemon *daemon, const struct job *job) {
    struct runner *runner = node_find_runner(daemon->node, job->runner);

    if (!runner || (runner->phase == job->phase && process_id_equal(runner->worker, job->worker)))
        return;
    /* A worker whose listener was killed may overlap with the next listener's. The newer counts. */
    if (runner->worker.start_ticks > job->worker.start_ticks)
        return;
    runner->worker = job->worker;
    runner->phase = job->phase;
    node_reshape(daemon->node);
}

struct job *job_open(struct daemon *daemon, struct runner *runner, struct process_id worker) {
    struct job *job = job_find(daemon, worker);

    if (!job) {
        job = ARRAY_APPEND(daemon->jobs, daemon->n_jobs);
        *job = (struct job){.worker = worker, .phase = JOB_RUNNING};
    }
    COPY_STRING(job->runner, runner->name);
    return job;
}

void job_set_phase(struct daemon *daemon, struct job *job, enum job_phase phase) {
    /* A waiting hook keeps its job at the gate, but no call prolongs an ending. */
    if (job->phase != phase || phase == JOB_AT_GATE)
        job->phase_usec = daemon->node->now.usec;
    job->phase = phase;
    show_in_world(daemon, job);
}

static void close_job(struct daemon *daemon, size_t index) {
    struct job *job = &daemon->jobs[index];
    const struct runner *runner = node_find_runner(daemon->node, job->runner);

    /* The completed hook, if it came, has just run the slow probes. */
    if (runner)
        node_measure(daemon->node, runner, job->phase == JOB_ENDING ? DEPTH_QUICK : DEPTH_FULL,
                     daemon->node->now.usec);
    if (runner && process_id_equal(runner->worker, job->worker))
        node_reshape(daemon->node);
    free(job->fault);
    ARRAY_REMOVE(daemon->jobs, daemon->n_jobs, index);
}

static void note_fault(const struct node *node, struct job *job) {
    int index = node_runner_index(node, node_find_runner(node, job->runner));

    FOR_EACH(finding, node->findings.items, job->admitted && index >= 0 ? node->findings.count : 0)
        if (!job->fault && finding->status == STATUS_FAIL &&
            (finding->measured == STATUS_FAIL || finding->latched) &&
            bitset_has(&finding->runners, (size_t)index))
            job->fault = finding_describe(finding);
}

void jobs_update(struct daemon *daemon) {
    struct node *node = daemon->node;

    for (size_t i = daemon->n_jobs; i-- > 0;)
        if (!process_is_alive(daemon->jobs[i].worker))
            close_job(daemon, i);
    FOR_EACH(runner, node->world.runners, node->must_reshape ? 0 : node->world.n_runners)
        if ((*runner)->worker.pid > 0)
            job_open(daemon, *runner, (*runner)->worker);

    FOR_EACH(job, daemon->jobs, daemon->n_jobs) {
        /* Its hook may have given up on us, and let it run. */
        bool left_gate = job->phase == JOB_AT_GATE && !job->refused;

        if (job->phase == JOB_ENDING || left_gate) {
            if (node->now.usec >= job->phase_usec + JOB_ENDING_LIMIT_USEC)
                job->phase = JOB_RUNNING;
            else
                node_wake_at(node, job->phase_usec + JOB_ENDING_LIMIT_USEC);
        }
        show_in_world(daemon, job);
        note_fault(node, job);
    }
}

json_t *jobs_save(const struct daemon *daemon) {
    json_t *jobs = must(json_array());

    /* A job that has had no answer yet is found again by its worker. Leaving it out spares the
     * started hook a save. */
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        if (job->admitted || job->refused)
            json_array_append_new(
                jobs, must(json_pack("{ss so sb sb sb so}", "runner", job->runner, "worker",
                                     process_id_to_json(job->worker), "admitted", job->admitted,
                                     "refused", job->refused, "ending", job->phase == JOB_ENDING,
                                     "fault", json_text(job->fault))));
    return jobs;
}

void jobs_load(struct daemon *daemon, const json_t *saved) {
    const json_t *item;
    size_t i;

    json_array_foreach(saved, i, item) {
        struct job *job = ARRAY_APPEND(daemon->jobs, daemon->n_jobs);

        COPY_STRING(job->runner, json_get_string(item, "runner"));
        job->worker = process_id_from_json(json_object_get(item, "worker"));
        job->admitted = json_get_bool(item, "admitted");
        job->refused = json_get_bool(item, "refused");
        job->phase = json_get_bool(item, "ending") ? JOB_ENDING
                     : job->refused                ? JOB_AT_GATE
                                                   : JOB_RUNNING;
        job->phase_usec = now_usec();
        job->fault =
            *json_get_string(item, "fault") ? xstrdup(json_get_string(item, "fault")) : NULL;
    }
}

void jobs_done(struct daemon *daemon) {
    FOR_EACH(job, daemon->jobs, daemon->n_jobs)
        free(job->fault);
    free(daemon->jobs);
}
