/* A job, and the states that it goes through.
 *
 * A job is its worker process, and lasts until that process exits. Hooks may fail or be called by
 * the job's own steps, so they only move a job from state to state. A runner remembers its last few
 * jobs after their end, since their times and marks prove which leftovers are theirs. */
#pragma once

#include "model/history-record.h"

#define DOCKER_LABEL_SIZE 8
#define CHECKOUT_NAME_SIZE 104
#define ERROR_KINDS 3

/* docs/architecture.md has the diagram. */
enum job_state {
    JOB_UNANNOUNCED, /* it runs, and our started hook has not let it in */
    JOB_WAITING,     /* in its started hook */
    JOB_REFUSED,
    JOB_RUNNING,
    JOB_ENDING, /* its completed hook has been called, though maybe by one of its steps */
    JOB_OVER,   /* the runner itself has called that, so what it has left may go */
    JOB_EXITED, /* its worker has, and its record waits for the cleanup */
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
    JOB_STALLS, /* what its state waits for has not come in time */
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

/* A job's record while it still grows. daemon/jobs/job-record.h fills it in. */
struct open_record {
    struct job_record facts;
    /* What the job probably left on its GPUs, though no remedy has proof. Each look replaces it. */
    struct leftovers unclaimed;
    uint64_t kernel_usec; /* the time of the last kernel event that has been considered */
    struct error_baseline *baselines;
    size_t n_baselines;
};

struct job {
    enum job_state state;
    uint64_t state_usec; /* since when; a wait that is still of use starts it over */

    /* These tell its processes, containers and files from others. */
    struct process_id worker;
    uint64_t start_wall_usec;
    uint64_t admitted_wall_usec; /* 0 unless our started hook has let it in */
    struct job_time over;        /* 0 before JOB_OVER */
    /* What began before these began during the job. UINT64_MAX while its worker lives. */
    uint64_t end_ticks, end_wall_usec;
    /* Its processes and containers can write until they are cleared away. 0 until then. */
    uint64_t tidied_wall_usec;
    uint64_t tracking_digest; /* 0 if no hook has told it */
    char run_id[24];
    char docker_label[DOCKER_LABEL_SIZE];
    char checkout[CHECKOUT_NAME_SIZE]; /* its folder in the workspace, if a hook has told it */
    struct container_users container_users;
    bool was_observed; /* it ended in observe mode, so only `clean` repairs its files */

    /* These are the daemon's, until it is recorded. */
    uint64_t seen_ticks, seen_wall_usec; /* when it was last saved as alive */
    uint64_t containers_version;         /* of the listing that it last took in */
    char *fault; /* the first that touched its runner after it was admitted */
    struct open_record *record;
};

struct job job_make(struct process_id worker, uint64_t start_wall_usec);
/* Returns whether its state has changed. An event that does not fit the state does nothing. */
bool job_advance(struct job *job, enum job_event event, struct job_time now);
void job_done(struct job *job);

/* These take NULL for no job. */
static inline bool job_is_starting(const struct job *job) {
    return job && (job->state == JOB_WAITING || job->state == JOB_REFUSED);
}

/* A job that was refused still runs its steps that have `if: always()`. */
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
