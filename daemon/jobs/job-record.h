/* The record of one job, which grows while it runs and then goes into the history. */
#pragma once

#include "daemon/state/recorder.h"

json_t *job_record_new(const struct world *world);
void job_record_introduce(json_t *record, const json_t *description);
/* Takes in the latest samples of the runner's GPUs. */
void job_record_observe(struct job *job, struct world *world, struct runner *runner);
/* At its end: takes in what it probably left on its GPUs, and no remedy has spoken of. */
void job_record_unclaimed_findings(struct job *job, const struct node *node,
                                   const struct runner *runner);
/* A NULL cause takes it back. */
void job_record_refusal(json_t *record, const char *cause, bool enforced);
bool job_was_refused(const struct job *job);
/* A time of 0 means that the end was not seen. */
void job_record_end(json_t *record, bool had_hook, uint64_t wall_usec);
/* The form that the history and the completed hook show.  */
json_t *job_record_finish(const struct job *job, const struct runner *runner);

/* Takes over `leftover`. It goes into its job's record if that is still open, and else into
 * `unclaimed`, an array that job_record_unclaimed() then makes a record of its own. */
void job_record_leftover(const struct world *world, const struct job *culprit, json_t *leftover,
                         json_t *unclaimed);
void job_record_unclaimed(struct recorder *recorder, const char *runner, json_t *unclaimed);
