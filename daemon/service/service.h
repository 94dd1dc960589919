/* Stops and starts each runner, so that its listener and its unit agree with its placement.
 *
 * plan.c chooses each action, and starter.c carries it out in a child. This module owns the
 * receipts and the retries. It saves what it is about to do before it does it, so that the next
 * daemon can finish or undo an action after a crash. docs/architecture.md has the states that a
 * runner goes through. */
#pragma once

#include "daemon/state/store.h"

/* The steps of a pass, in sequence. The state is saved between the last two. */
void services_update(struct node *node, const struct store *store);
void services_plan(struct node *node);
void services_act(struct node *node);
/* Ends all actions, leaving no listener paused. */
void services_stop(struct node *node);
void services_done(struct node *node);

/* The services are saved in the runners' entries, so node_save() or node_load() must come first. */
void services_save(struct node *node, json_t *state);
void services_load(struct node *node, const struct store *store, const json_t *state,
                   bool same_boot);
/* Lets every listener go on that was left paused by the daemon that saved this state. */
void services_thaw(const json_t *state);
/* Whether every unit that we stopped is running again. */
bool services_are_restored(struct node *node);

/* The rest are for a runner that is present, after services_update(). */

/* Asks for a restart between jobs. Returns why that cannot be done, or NULL. */
const char *service_restart(const struct runner *runner);
/* Whether the completed hook should stay open, because the listener is about to be paused. */
bool service_await_pause(const struct runner *runner, uint64_t hook_usec);
/* Whether the runner has no listener and no job, and none is on its way. */
bool service_is_at_rest(const struct runner *runner);

/* Notes that the gate has kept the unit from starting, so that it is now ours to start. */
void service_note_turned_away(const struct runner *runner, const struct unit_id *unit);
/* Notes that a `runner-health wait` loop starts the runner. */
void service_note_loop(const struct runner *runner);
/* Notes that the gate has let the runner start, so that a listener is on its way. */
void service_expect_listener(const struct runner *runner);

/* Adds what only the daemon knows to the runner's entry in the report. */
void service_report(const struct runner *runner, json_t *entry, json_t *problems);
