/* What the webhook is yet to be told. An event stays in the state until it has been taken, so each
 * arrives at least once. */
#pragma once

#include "daemon/report/context.h"

/* Returns whether the webhook takes such events. */
bool events_add_job(struct reports *reports, const char *name, const struct runner *runner,
                    const json_t *record);
/* Adds each verdict that differs from the last one queued, or else from `delivered`. */
void events_add_verdicts(struct reports *reports, const json_t *delivered);
/* The first, once the one with that id has been dropped; NULL if there is none. */
const json_t *events_next(struct reports *reports, const char *delivered_id);

/* What a verdict event says, in a word, and under which key that is kept. */
const char *event_state(const json_t *event);
const char *event_subject(const json_t *event);
