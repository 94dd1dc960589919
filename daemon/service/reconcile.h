/* Makes the orchestrators agree with the verdicts. It alone retries, and it saves what it is about
 * to do before it does it, so that a crash loses nothing. */
#pragma once

#include "daemon/daemon.h"

/* The steps of a pass, in order. The state is saved between the last two. */
void services_update(struct daemon *daemon);
void services_plan(struct daemon *daemon);
void services_act(struct daemon *daemon);

json_t *services_save(const struct daemon *daemon);
/* Also lets any listener go on that the last daemon left paused. */
void services_load(struct daemon *daemon, const json_t *saved, bool same_boot);
/* Ends all actions, leaving no listener paused. */
void services_stop(struct daemon *daemon);
void services_done(struct daemon *daemon);

/* Returns why it cannot be done, or NULL. */
const char *service_restart(struct daemon *daemon, const struct runner *runner);
/* For the completed hook: whether it should stay open until the listener has been paused. */
bool service_await_pause(struct daemon *daemon, const struct runner *runner, uint64_t hook_usec);
/* Whether it may take jobs, for orchestrators that need not wait for the running one. */
enum placement service_placement(const struct daemon *daemon, const struct runner *runner);
/* Whether it has no listener and no job, and none is on its way. */
bool service_is_at_rest(struct daemon *daemon, const struct runner *runner);
/* Whether every unit that we stopped is running again. */
bool services_are_restored(const struct daemon *daemon);
/* Whether it is held, and has been seen out of service since. */
bool service_is_held_out(struct daemon *daemon, const struct runner *runner);

void service_note_turned_away(struct daemon *daemon, const struct runner *runner,
                              const struct unit_id *unit);
void service_note_loop(struct daemon *daemon, const struct runner *runner);
/* Looks for its listener more often for a while. */
void service_expect_listener(struct daemon *daemon, const struct runner *runner);
void services_forget_docker(struct daemon *daemon);

/* Adds what only the daemon knows to the runner's entry in the report. */
void service_report(struct daemon *daemon, const struct runner *runner, json_t *entry,
                    json_t *problems);
