/* Clears away what a runner's finished jobs have left. A sweep looks, runs the remedies phase by
 * phase, looks again, and waits while VRAM falls. One begins when a job is over, and whenever a
 * sample shows something new. */
#pragma once

#include "daemon/state/recorder.h"
#include "node/view/viewer.h"

struct cleanup;

typedef void leftover_observer(void *userdata, const char *remedy, const char *action);

struct cleanup *cleanup_new(struct node *node, const struct store *store, struct recorder *recorder,
                            leftover_observer *on_leftover, void *userdata);
void cleanup_free(struct cleanup *cleanup);
/* For node_options.more_probes. */
uint64_t cleanup_probes(const struct subject *subject);
void cleanup_update(struct cleanup *cleanup);

/* Asks for a sweep that looks at or after `since_usec`, and returns whether that is through. */
bool cleanup_request(struct cleanup *cleanup, struct runner *runner, uint64_t since_usec);
/* When the runner's remedies last changed something, or could have; USEC_NEVER while they are at
 * it. Pruning, for any runner, counts only with `in_background`. */
uint64_t cleanup_quiet_since_usec(struct cleanup *cleanup, struct runner *runner,
                                  bool in_background);

/* What jobs left in observe mode is set aside, until an operator has it taken up. NULL stands for
 * every runner. The lists have each leftover's runner, kind and description. */
json_t *cleanup_list_set_aside(struct cleanup *cleanup, const struct runner *only);
json_t *cleanup_list_due(struct cleanup *cleanup);
void cleanup_take_up(struct cleanup *cleanup, const struct runner *only);

/* What making room waits for on the disk at `path`, and what it has spared there. Empty if that
 * disk is not full. */
char *cleanup_explain_disk(struct cleanup *cleanup, const char *path, const struct viewer *viewer);

/* After node_save() and node_load(). */
void cleanup_save(const struct cleanup *cleanup, json_t *state);
void cleanup_load(struct cleanup *cleanup, const json_t *state);
