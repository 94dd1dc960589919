/* Gathers the facts for a job's record while the job runs, and finishes the record at its end.
 *
 * The open record is saved with its job, so that a restart of the daemon loses none of it. The
 * outcome is decided only when the record is finished, since facts arrive until then. */
#pragma once

#include "daemon/state/recorder.h"

/* A job could make its names as long as it likes, so they are cut. */
#define JOB_NAME_SIZE 201

/* What a hook's request or the worker's log says of a job. The job can forge all of this. */
struct job_description {
    char repository[JOB_NAME_SIZE], workflow[JOB_NAME_SIZE], name[JOB_NAME_SIZE];
    char server_url[JOB_NAME_SIZE], run_id[24], attempt[24];
    char event[64], actor[JOB_NAME_SIZE];
    char commit[72]; /* our hooks do not send this */
    char tracking_id[JOB_NAME_SIZE], workspace[PATH_MAX];
};

extern const struct field job_description_fields[];

struct job_origin job_description_origin(const struct job_description *description);

struct open_record *job_record_new(const struct world *world);
/* Takes the job's names from the first description that has a repository, and its commit and event
 * from the first that has those. */
void job_record_introduce(struct job_record *record, const struct job_description *description);
/* Takes in the latest samples of the runner's GPUs, and what the kernel has said of them. */
void job_record_observe(struct job *job, struct world *world, struct runner *runner);
/* At the job's end, notes what it probably left on its GPUs, and no remedy has reported. */
void job_record_unclaimed_findings(struct job *job, const struct node *node,
                                   const struct runner *runner);
/* A NULL cause takes an earlier refusal back. */
void job_record_refusal(struct job *job, const char *cause, bool enforced);
/* A time of 0 means that the end was not seen. */
void job_record_end(struct job *job, bool had_hook, uint64_t wall_usec);
/* Returns the record as it would be if the job ended now. The job's own stays open. */
struct history_record job_record_finish(const struct job *job, const struct runner *runner);

/* Adds the leftover to its job's record if that is still open, and otherwise to `unclaimed`, which
 * may be NULL. */
void job_record_leftover(const struct world *world, const struct job *culprit,
                         struct leftover leftover, struct leftovers *unclaimed);
/* Makes a cleanup's record of leftovers that are in no job's record, if there are any. */
void job_record_cleanup(struct recorder *recorder, const char *runner,
                        const struct leftovers *unclaimed);
