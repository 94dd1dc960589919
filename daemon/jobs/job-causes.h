/* Watches the node during a job, and notes in the job's record whatever could make it fail.
 *
 * All of it comes from samples and from the kernel's log, which the node has anyway, so a hook
 * waits for nothing more. node/policy/causes.c does the judging. */
#pragma once

#include "node/policy/causes.h"
#include "probes/facts.h"

/* Takes in the latest samples, and what the kernel has said of the host. */
void job_causes_observe(struct job *job, struct world *world, struct runner *runner);
/* Takes in an event that is new, and that touches one of the job's GPUs. */
void job_causes_take_gpu_event(struct job *job, const struct kernel_history *history,
                               const struct kernel_event *event);
/* Returns what we could watch, as in "Docker; disk space". */
char *job_causes_describe_watch(const struct job *job);

/* Adds to a finished copy of the job's record the causes that only its whole course shows. */
void job_causes_finish(const struct job *job, struct job_record *finished);
struct explanation job_causes_explain(const struct job_record *finished);
