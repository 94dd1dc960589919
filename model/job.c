#include "model/job.h"

#include "common/task.h"

static enum job_state state_after_stall(enum job_state state) {
    switch (state) {
    case JOB_WAITING:
        /* The started hook has given up on us, and so has let its job run. */
        return JOB_UNANNOUNCED;
    case JOB_ENDING:
    case JOB_OVER:
        /* The job has outlived its completed hook, so one of its steps must have called that. */
        return JOB_RUNNING;
    case JOB_EXITED:
        /* The record waits no longer for the cleanup. */
        return JOB_TIDIED;
    default:
        return state;
    }
}

static enum job_state next_state(enum job_state state, enum job_event event) {
    switch (event) {
    case JOB_ASKS_TO_START:
        return state == JOB_UNANNOUNCED ? JOB_WAITING : state;
    case JOB_IS_ADMITTED:
        return state == JOB_WAITING || state == JOB_REFUSED ? JOB_RUNNING : state;
    case JOB_IS_REFUSED:
        return state == JOB_WAITING ? JOB_REFUSED : state;
    case JOB_MAY_BE_ENDING:
        return MAX(state, JOB_ENDING);
    case JOB_IS_OVER:
        return MAX(state, JOB_OVER);
    case JOB_STALLS:
        return state_after_stall(state);
    case JOB_EXITS:
        return MAX(state, JOB_EXITED);
    case JOB_IS_TIDIED:
        return state == JOB_EXITED ? JOB_TIDIED : state;
    case JOB_IS_RECORDED:
        return state == JOB_TIDIED ? JOB_RECORDED : state;
    default:
        return state;
    }
}

struct job job_make(struct process_id worker, uint64_t start_wall_usec) {
    return (struct job){.worker = worker,
                        .start_wall_usec = start_wall_usec,
                        .end_ticks = UINT64_MAX,
                        .end_wall_usec = UINT64_MAX};
}

bool job_advance(struct job *job, enum job_event event, struct job_time now) {
    enum job_state before = job->state;
    bool was_over = job_is_over(job);

    job->state = next_state(before, event);
    /* A started hook that asks again puts off the stall. Repeated completed hooks do not. */
    if (job->state != before || (event == JOB_ASKS_TO_START && before == JOB_WAITING))
        job->state_usec = now.moment.usec;
    if (job->state == before)
        return false;

    if (job_is_over(job) != was_over)
        job->over = was_over ? (struct job_time){0} : now;
    if (event == JOB_IS_ADMITTED)
        job->admitted_wall_usec = now.moment.wall_usec;
    if (event == JOB_EXITS) {
        job->end_ticks = now.ticks + 1;
        job->end_wall_usec = now.moment.wall_usec;
    }
    if (job->state == JOB_TIDIED && !job->tidied_wall_usec)
        job->tidied_wall_usec = now.moment.wall_usec;
    return true;
}

void job_done(struct job *job) {
    free(TAKE_PTR(job->fault));
    if (!job->record)
        return;
    task_abandon(job->record->log_reader.task);
    fields_release(job_record_fields, &job->record->facts);
    leftovers_done(&job->record->unclaimed);
    free(job->record->baselines);
    free(TAKE_PTR(job->record));
}
