/* Runs one of the operator's commands, in a child that watches over it. */
#pragma once

#include "common/clock.h"
#include "common/macro.h"

/* Between SIGTERM and SIGKILL. A hard kill can leak the VRAM of a GPU test. */
#define COMMAND_GRACE_USEC (3 * USEC_PER_SEC)

struct command {
    const char *line; /* for /bin/sh */
    const char *user; /* empty for nobody */
    uint64_t timeout_usec;
    const char *const *variables; /* name, value, name, value, ..., NULL; may be NULL */
};

struct command_result {
    int error; /* -ETIME if the command was late */
    unsigned exit_status;
    char output[300];
};

/* For its task's spec: the time that the child needs to end the command. */
#define COMMAND_ENDING_USEC (COMMAND_GRACE_USEC + USEC_PER_SEC)

/* Returns -ETIME after the deadline and -ECANCELED after SIGTERM, once the command is gone. */
int command_run(const struct command *command, struct command_result *result);
