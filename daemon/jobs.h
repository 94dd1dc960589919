/* A job is its worker process, and ends only when that exits. Hook calls are hints. */
#pragma once

#include "daemon/daemon.h"

/* A worker reports its result within a second or so of the completed hook. One that is still
 * there after this long was called from a step, or is stuck. */
#define JOB_ENDING_LIMIT_USEC USEC_PER_MINUTE

/* How long the completed hook stays open for the listener to be paused. */
#define HOOK_PAUSE_USEC (3 * USEC_PER_SEC)

struct job {
    char runner[RUNNER_NAME_SIZE];
    struct process_id worker;
    enum job_phase phase;
    uint64_t phase_usec;
    bool admitted; /* its started hook has passed */
    bool refused;
    char *fault; /* the first that touched its runner after it was admitted */
};

struct job *job_find(const struct daemon *daemon, struct process_id worker);
/* Finds or opens the record of the job that `worker` runs for this runner. */
struct job *job_open(struct daemon *daemon, struct runner *runner, struct process_id worker);
void job_set_phase(struct daemon *daemon, struct job *job, enum job_phase phase);

void jobs_update(struct daemon *daemon);
json_t *jobs_save(const struct daemon *daemon);
void jobs_load(struct daemon *daemon, const json_t *saved);
void jobs_done(struct daemon *daemon);
