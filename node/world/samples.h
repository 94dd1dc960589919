/* Decides which samples should exist, and which of them a request for a fresh measurement covers.
 * The sampler only runs probes, and knows nothing of checks. */
#pragma once

#include "node/node.h"

/* Part of an update of the world: gives each subject the samples that its checks need. */
void samples_update(struct node *node);

enum depth {
    DEPTH_QUICK, /* what a job can break */
    DEPTH_AFTER_JOB,
    DEPTH_FULL,
    DEPTH_BACKGROUND, /* only the probes that the others leave out */
};

/* Asks for samples that start at or after `since_usec`, and returns whether they are all there.
 * Call it on each pass until then. A NULL runner means the whole node. */
bool node_measure(struct node *node, const struct runner *runner, enum depth depth,
                  uint64_t since_usec);
/* Like node_measure(), for the probes that find runners. */
bool node_discover(struct node *node, uint64_t since_usec);
/* Runs these probes again, since the system says that something has changed. A runner's probes run
 * only if it is in `runners` and has no job. */
void node_renew(struct node *node, uint64_t probes, const struct bitset *runners);
/* Asks for new samples behind one finding. `since_usec` may lie ahead. */
void node_recheck(struct node *node, const struct finding *finding, uint64_t since_usec);

/* Calls `visit` for each sample that a finding rests on. */
void finding_visit_samples(struct node *node, const struct finding *finding,
                           void (*visit)(const struct sample *, uint64_t *), uint64_t *userdata);
/* Looks up the owners afresh when VRAM is held by processes that are new to us. */
void node_trace_holders(struct node *node);
