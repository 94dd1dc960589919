/* What the webhook is yet to be told, oldest first. */
#pragma once

#include "daemon/daemon.h"

/* `phase` is "started" or "completed". The record is that of job-record.h. */
void events_add_job(struct daemon *daemon, const char *phase, const struct runner *runner,
                    const json_t *record);
/* Adds each verdict that differs from the last one queued, or else from `delivered`. */
void events_add_verdicts(struct daemon *daemon, const json_t *delivered);
/* The first, once the one with that id has been dropped; NULL if there is none. */
const json_t *events_next(struct daemon *daemon, const char *delivered_id);

/* What a verdict event says, in a word, and under which key that is kept. */
const char *event_state(const json_t *event);
const char *event_subject(const json_t *event);
