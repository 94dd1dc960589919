/* Makes each runner's listener and unit agree with its placement. docs/architecture.md has the
 * states that a runner goes through. */
#pragma once

#include "daemon/state/store.h"

/* The steps of a pass, in order. The state is saved between the last two. */
void services_update(struct node *node, const struct store *store);
void services_plan(struct node *node);
void services_act(struct node *node);
/* Ends all actions, leaving no listener paused. */
void services_stop(struct node *node);
void services_done(struct node *node);

/* After node_save() and node_load(). */
void services_save(const struct node *node, json_t *state);
void services_load(struct node *node, const struct store *store, const json_t *state,
                   bool same_boot);
/* Lets every listener go on that the daemon which saved this left paused. */
void services_thaw(const json_t *state);
/* Whether every unit that we stopped is running again. */
bool services_are_restored(const struct node *node);

/* The rest are for a runner that is present, after services_update(). */

/* Returns why it cannot be done, or NULL. */
const char *service_restart(const struct runner *runner);
/* For the completed hook: whether it should stay open until the listener has been paused. */
bool service_await_pause(const struct runner *runner, uint64_t hook_usec);
/* Whether it has no listener and no job, and none is on its way. */
bool service_is_at_rest(const struct runner *runner);

void service_note_turned_away(const struct runner *runner, const struct unit_id *unit);
void service_note_loop(const struct runner *runner);
/* It has been told that it may start. */
void service_expect_listener(const struct runner *runner);

/* Adds what only the daemon knows to the runner's entry in the report. */
void service_report(const struct runner *runner, json_t *entry, json_t *problems);
