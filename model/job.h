/* A job, and the states that it goes through.
 *
 * A job is its worker process, and lasts until that process exits. Hooks may fail or be called by
 * the job's own steps, so they only move a job from state to state. A runner remembers its last few
 * jobs after their end, since their times and marks prove which leftovers are theirs. */
#pragma once

#include "model/history-record.h"
#include "model/job-memory.h"

#define DOCKER_LABEL_SIZE 8
#define CHECKOUT_NAME_SIZE 104
#define ERROR_KINDS 3

/* docs/architecture.md has the diagram. */
enum job_state {
    JOB_UNANNOUNCED, /* the job runs, though our started hook has not admitted it */
    JOB_WAITING,     /* the job is in its started hook */
    JOB_REFUSED,
    JOB_RUNNING,
    JOB_ENDING, /* the completed hook has been called, though maybe by one of the job's steps */
    JOB_OVER,   /* the runner itself has called the completed hook, so leftovers may go */
    JOB_EXITED, /* the worker has exited, and the record waits for the cleanup */
    JOB_TIDIED,
    JOB_RECORDED,
    JOB_STATE_COUNT,
};

enum job_event {
    JOB_ASKS_TO_START,
    JOB_IS_ADMITTED,
    JOB_IS_REFUSED,
    JOB_MAY_BE_ENDING,
    JOB_IS_OVER,
    JOB_STALLS, /* the event that the job's state waits for has not come in time */
    JOB_EXITS,
    JOB_IS_TIDIED,
    JOB_IS_RECORDED,
    JOB_EVENT_COUNT,
};

/* Processes are dated in ticks, and files and containers by the wall clock. */
struct job_time {
    struct moment moment;
    uint64_t ticks;
};

/* A GPU's uncorrectable, deferred and corrected errors when a job was first seen on it. */
struct error_baseline {
    char gpu[PCI_ADDRESS_SIZE];
    uint64_t counts[ERROR_KINDS];
};

/* A reading of the worker's log, which is private to daemon/jobs/job-result.c. */
struct log_reader {
    struct node *node;
    struct task *task;
    /* Only the child may use these two, since a job moves in its runner's list. */
    const struct runner *runner;
    const struct job *job;
    uint64_t over_usec; /* a job that runs on after its hook is over again later */
    bool is_final;      /* the worker had exited when the reading began */
    bool is_done;
};

/* A job's record while it still grows. daemon/jobs/job-record.h fills it in. */
struct open_record {
    struct job_record facts;
    struct job_origin origin; /* as the first hook told it; what a job says later is not trusted */
    /* What the job probably left on its GPUs, though no remedy has proof. Each look replaces it. */
    struct leftovers unclaimed;
    uint64_t kernel_usec; /* the time of the last kernel event that has been considered */
    struct error_baseline *baselines;
    size_t n_baselines;
    struct cause_watch watch;
    struct log_reader log_reader;
    bool is_remembered; /* node/policy/remember.h has weighed the job */
};

struct job {
    enum job_state state;
    uint64_t state_usec; /* when the state began; a hook that still waits renews this */

    /* The following members tell the job's processes, containers and files from all others. */
    struct process_id worker;
    uint64_t start_wall_usec;
    uint64_t admitted_wall_usec; /* 0 unless our started hook has admitted the job */
    struct job_time over;        /* 0 before JOB_OVER */
    /* When the worker exited, or UINT64_MAX while it lives. What began later is not the job's. */
    uint64_t end_ticks, end_wall_usec;
    /* When the cleanup ended, or 0. Until then, the job's leftover processes could write files. */
    uint64_t tidied_wall_usec;
    uint64_t tracking_digest; /* of RUNNER_TRACKING_ID; 0 if no hook has told that */
    char run_id[24];
    char docker_label[DOCKER_LABEL_SIZE];
    char checkout[CHECKOUT_NAME_SIZE]; /* the job's folder in the workspace, if a hook told it */
    struct container_users container_users;
    bool was_observed; /* the job ended in observe mode, so only `clean` hands back its files */

    /* Only the daemon uses the rest, and only until the job is recorded. */
    uint64_t seen_ticks, seen_wall_usec; /* when the job was last saved as alive */
    uint64_t containers_version;         /* of the last listing that container_users took in */
    char *fault; /* the first fault that touched the runner after the job was admitted */
    struct open_record *record;
};

struct job job_make(struct process_id worker, uint64_t start_wall_usec);
/* Returns whether the job's state has changed. An event that does not fit the state does nothing.
 */
bool job_advance(struct job *job, enum job_event event, struct job_time now);
/* Frees the fault and the open record. The job's times and marks stay valid. */
void job_done(struct job *job);

/* The following functions take NULL for no job, and return false then. */
static inline bool job_is_starting(const struct job *job) {
    return job && (job->state == JOB_WAITING || job->state == JOB_REFUSED);
}

/* A refused job does not count as waiting, since it still runs its steps with `if: always()`. */
static inline bool job_is_waiting(const struct job *job) {
    return job && job->state == JOB_WAITING;
}

static inline bool job_runs_steps(const struct job *job) {
    return job && (job->state == JOB_UNANNOUNCED || job->state == JOB_RUNNING);
}

static inline bool job_is_ending(const struct job *job) {
    return job && (job->state == JOB_ENDING || job->state == JOB_OVER);
}

static inline bool job_was_refused(const struct job *job) {
    return job && job->record && job->record->facts.outcome == JOB_OUTCOME_REFUSED;
}

static inline bool job_is_live(const struct job *job) {
    return job && job->state < JOB_EXITED;
}

static inline bool job_is_over(const struct job *job) {
    return job && job->state >= JOB_OVER;
}
