/* A job is its worker process, and ends only when that exits. Hook calls are hints.
 * A runner's last few jobs are remembered after that, since they prove what is theirs. */
#pragma once

#include "daemon/daemon.h"

/* A worker reports its result within a second or so of the completed hook. One that is still
 * there after this long was called from a step, or is stuck. */
#define JOB_ENDING_LIMIT_USEC USEC_PER_MINUTE

/* How long the completed hook stays open for the listener to be paused. */
#define HOOK_PAUSE_USEC (3 * USEC_PER_SEC)

struct job {
    char runner[RUNNER_NAME_SIZE];
    struct job_span span;
    enum job_phase phase; /* JOB_NONE once its worker has exited */
    uint64_t phase_usec;
    uint64_t over_usec;                  /* as in its span */
    uint64_t seen_ticks, seen_wall_usec; /* when it was last saved as alive */
    bool admitted;                       /* its started hook has passed */
    bool refused;
    uint64_t containers_version; /* of the listing that its span last took in */
    char *fault;                 /* the first that touched its runner after it was admitted */

    json_t *record; /* see job-record.h; NULL once that is in the history */
    json_t *saved_record;
};

/* Of those that have not ended. */
struct job *job_find(const struct daemon *daemon, struct process_id worker);
/* Finds or opens the job that `worker` runs for this runner. */
struct job *job_open(struct daemon *daemon, struct runner *runner, struct process_id worker);
void job_set_phase(struct daemon *daemon, struct job *job, enum job_phase phase);
/* From now on, what it has left may be cleared away. */
void job_set_over(struct daemon *daemon, struct job *job);
void job_note_seen(struct job *job);
/* If its end was not seen, only what began before it was last seen counts as its own. */
void job_close(struct daemon *daemon, struct job *job, bool seen);
/* Takes what a hook's request says of the job. The first word counts. */
void job_introduce(struct daemon *daemon, struct job *job, const json_t *description);

void jobs_update(struct daemon *daemon);
/* Whether one has ended, and is not yet in the history. */
bool jobs_are_being_recorded(const struct daemon *daemon);
json_t *jobs_save(const struct daemon *daemon);
void jobs_load(struct daemon *daemon, const json_t *saved, bool same_boot);
void jobs_done(struct daemon *daemon);
