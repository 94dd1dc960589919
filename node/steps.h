/* Private to node/: the steps of a pass. */
#pragma once

#include "node/node.h"

/* Adds and removes runners, and brings each up to date with its samples. */
void runners_update(struct node *node);
void runner_update(struct node *node, struct watched *watched);
void runner_free(struct runner *runner);
/* Where the runner really is, once that is known; else where it was said to be. */
const char *runner_real_directory(struct world *world, struct runner *runner);

/* The paths of a runner or, with NULL, of a node that has none on the host. */
void places_update(struct node *node, struct runner *runner);

/* Decides which samples there are. */
void samples_update(struct node *node);

/* Looks up the owners afresh when VRAM is held by processes that are new to us. */
void node_trace_holders(struct node *node);

/* Calls the checks and policy, and sets each standing. */
void node_judge(struct node *node);
/* Whether the check is neither off nor left out by --only. */
bool check_is_selected(const struct node *node, enum check_id id, const struct settings *settings);
/* Why it is not judged now, or NULL. */
const char *check_exemption(const struct node *node, enum check_id id,
                            const struct subject *subject);
/* Calls `visit` for each sample that a finding rests on. */
void finding_visit_samples(struct node *node, const struct finding *finding,
                           void (*visit)(const struct sample *, uint64_t *), uint64_t *userdata);
