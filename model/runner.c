#include "model/runner.h"

#include "common/task.h"

void runner_leave(struct runner *runner) {
    free(runner->places.items);
    runner->places = (struct places){0};
    fd_pool_close(&runner->engine_connections);
    memset(runner->samples, 0, sizeof(runner->samples));
    runner->section = NULL;
    runner->engine_user = NULL;
    runner->listener = runner->twin = runner->stand_in = runner->clues.located =
        (struct process_id){0};
    runner->standing = (struct standing){0};
    runner->placement = (struct placement){0};
    runner->is_present = runner->is_known = false;
    runner->down_since_usec = 0;
}

void runner_free(struct runner *runner) {
    runner_leave(runner);
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        job_done(job);
    free(runner->jobs);
    free(runner->engine);
    free(runner->outage.cause);
    free(runner);
}

struct job *runner_live_job(const struct runner *runner) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job_is_live(job))
            return job;
    return NULL;
}

struct process_id runner_worker(const struct runner *runner) {
    const struct job *job = runner_live_job(runner);

    return job ? job->worker : (struct process_id){0};
}

struct job *runner_find_job(const struct runner *runner, struct process_id worker) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (process_id_equal(job->worker, worker))
            return job;
    return NULL;
}

struct job *runner_add_job(struct runner *runner, struct job job) {
    struct job *place = ARRAY_APPEND(runner->jobs, runner->n_jobs);

    for (; place > runner->jobs && place[-1].worker.start_ticks <= job.worker.start_ticks; place--)
        *place = place[-1];
    *place = job;
    return place;
}

/* A job from before a reboot has no worker. It is forgotten too, since its ticks count from another
 * boot and would prove the wrong things. A job that waits in its started hook displaces no other
 * yet, since that would cost the hook a save of the state. */
void runner_forget_old_jobs(struct runner *runner) {
    size_t count = 0, limit = RECORDED_JOBS_KEPT;

    FOR_EACH(job, runner->jobs, runner->n_jobs) {
        limit += job->state == JOB_WAITING;
        if (job->state != JOB_RECORDED || (count < limit && job->worker.pid > 0))
            runner->jobs[count++] = *job;
    }
    runner->n_jobs = count;
}

void runner_lend_identity(const struct runner *runner, struct task_spec *spec) {
    spec->credentials = &runner->credentials;
    spec->mounts_of = runner->stand_in;
    spec->needs_mounts = runner_is_in_container(runner);
    spec->keeps_bus = *runner->container.name;
    spec->needs_curl = runner->has_remote_engine;
    spec->kept_fds[1] = runner->engine_connections.fds[0];
    spec->kept_fds[2] = runner->engine_connections.fds[1];
}
