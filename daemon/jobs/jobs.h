/* Follows each runner's jobs from state to state, and writes their records. */
#pragma once

#include "daemon/state/recorder.h"

/* A worker reports its result within a second or so of the completed hook. One that is still
 * there after this long was called from a step, or is stuck. */
#define JOB_ENDING_LIMIT_USEC USEC_PER_MINUTE

/* How long the completed hook stays open for the listener to be paused. */
#define HOOK_PAUSE_USEC (3 * USEC_PER_SEC)

struct jobs;

typedef void job_observer(void *userdata, struct runner *runner,
                          const struct history_record *record);

struct jobs *jobs_new(struct node *node, struct recorder *recorder, job_observer *on_recorded,
                      void *userdata);
void jobs_free(struct jobs *jobs);

/* Finds or opens the job that `worker` runs for this runner. */
struct job *job_open(struct node *node, struct runner *runner, struct process_id worker);
/* Advances it, and has the node take that in. */
void job_note_event(struct node *node, struct job *job, enum job_event event);
/* Takes what a hook's request says of the job. The first word counts. */
void job_introduce(struct node *node, struct runner *runner, struct job *job,
                   const json_t *request);

/* The two steps of a pass. Cleanup comes between them. */
void jobs_follow(struct jobs *jobs);
void jobs_record(struct jobs *jobs);
/* Whether one has ended, and is not yet in the history. */
bool jobs_are_being_recorded(const struct jobs *jobs);
/* Before the last save: those that run, or are being cleaned up after, have lasted until now. */
void jobs_stop(struct jobs *jobs);
