/* Follows each runner's jobs from state to state, writes their records, and saves them.
 *
 * A hook may never come, so a job is followed by watching its worker. Its record is written only
 * after the cleanup, so that the record can say what was cleaned. */
#pragma once

#include "daemon/state/recorder.h"

/* A worker exits within a second or so of its completed hook. If it is still there after this long,
 * one of the job's steps called the hook, or the worker is stuck. */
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
/* Advances the job, and asks for a pass if its state has changed. */
void job_note_event(struct node *node, struct job *job, enum job_event event);
/* Takes what a hook's request says of the job. Later calls do not overwrite it. */
void job_introduce(struct node *node, struct runner *runner, struct job *job,
                   const json_t *request);

/* Each pass calls jobs_follow(), then cleans up, and then calls jobs_record(). */
void jobs_follow(struct jobs *jobs);
void jobs_record(struct jobs *jobs);
/* Whether some job has ended, and its record is not finished yet. */
bool jobs_are_being_recorded(const struct jobs *jobs);
/* Call this before the last save. It notes that the jobs which still run, or are being cleaned up
 * after, have lasted until now. */
void jobs_stop(struct jobs *jobs);

json_t *jobs_save(const struct world *world);
void jobs_load(struct world *world, const json_t *saved, bool same_boot);

/* If the job is over and its GPU hung, adds that to the GPU's record now, ahead of the job's own
 * record. Returns true if it did, and the next pass then judges the GPU anew. `job` may be NULL. */
bool job_remember_hang(struct node *node, struct runner *runner, struct job *job);
