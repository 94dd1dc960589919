/* Reads the logs in a runner's _diag folder, which are the only sign of what a listener is doing.
 * These calls block, so they are for children. */
#pragma once

#include "probes/facts.h"

enum listener_activity {
    LISTENER_QUIET,
    LISTENER_WITH_JOB, /* it wrote lately, but only about the job whose worker it has started */
    LISTENER_ACTIVE,
};

/* This function and the next read as the runner's user. */
int listener_log_read(const struct runner *runner, enum listener_activity *ret);
/* Whether the job's steps are over. Its worker reports the result about a second later. */
bool worker_log_shows_end(const struct runner *runner);
