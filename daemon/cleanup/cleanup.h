/* Decides when the remedies run, which clear away what a runner's finished jobs have left.
 *
 * Each runner has a sweep. A sweep takes fresh samples, runs the remedies phase by phase, looks
 * again if it has ended anything, and then waits while VRAM falls. A sweep begins when a job is
 * over, and whenever a sample shows something new. Nothing here blocks: each pass moves the sweeps
 * on as far as they can go. */
#pragma once

#include "daemon/state/recorder.h"
#include "node/view/viewer.h"

struct cleanup;

typedef void leftover_observer(void *userdata, const char *remedy, const char *action);

struct cleanup *cleanup_new(struct node *node, const struct store *store, struct recorder *recorder,
                            leftover_observer *on_leftover, void *userdata);
void cleanup_free(struct cleanup *cleanup);
/* Returns the probes that cleanup needs beyond those of the checks, for
 * node_options.more_probes. */
uint64_t cleanup_probes(const struct subject *subject);
void cleanup_update(struct cleanup *cleanup);

/* Asks for a sweep whose samples begin at or after `since_usec`, and returns whether it has
 * finished. */
bool cleanup_request(struct cleanup *cleanup, struct runner *runner, uint64_t since_usec);
/* Returns when the runner's remedies last changed something, or USEC_NEVER while they are at work.
 * With `in_background`, the making of room for any runner counts too. */
uint64_t cleanup_quiet_since_usec(struct cleanup *cleanup, struct runner *runner,
                                  bool in_background);

/* What jobs left in observe mode is set aside, until the operator's `clean` takes it up. With
 * `only` NULL, these cover every runner. The lists are for replies, and give each leftover's
 * runner, kind and description. */
json_t *cleanup_list_set_aside(struct cleanup *cleanup, const struct runner *only);
json_t *cleanup_list_due(struct cleanup *cleanup);
void cleanup_take_up(struct cleanup *cleanup, const struct runner *only);

/* Says what is kept on the full disk at `path`, and which job the making of room waits for. The
 * text is empty if that disk is not full. */
char *cleanup_explain_disk(struct cleanup *cleanup, const char *path, const struct viewer *viewer);

/* Call these after node_save() and node_load(), since they use the state's list of runners. */
void cleanup_save(const struct cleanup *cleanup, json_t *state);
void cleanup_load(struct cleanup *cleanup, const json_t *state, bool same_boot);
