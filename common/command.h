/* Runs one of the operator's commands from a task's child. That child watches over the command, and
 * ends everything that it started, so that no stray process is left on a GPU. */
#pragma once

#include "common/clock.h"
#include "common/macro.h"

/* The time between SIGTERM and SIGKILL. A hard kill can leak the VRAM of a GPU test. */
#define COMMAND_GRACE_USEC (3 * USEC_PER_SEC)

struct command {
    const char *line; /* for /bin/sh */
    const char *user; /* if empty, root's command runs as "nobody" */
    uint64_t timeout_usec;
    const char *const *variables; /* name, value, name, value, ..., NULL; may be NULL */
};

struct command_result {
    int error; /* -ETIME if the command was late */
    unsigned exit_status;
    char output[300];
};

/* For task_spec.grace_usec: the time that the child needs to end the command. */
#define COMMAND_ENDING_USEC (COMMAND_GRACE_USEC + USEC_PER_SEC)

/* Returns -ETIME after the deadline and -ECANCELED after SIGTERM, once the command is gone. */
int command_run(const struct command *command, struct command_result *result);
