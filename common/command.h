/* Runs one of the operator's commands, in a child that watches over it. */
#pragma once

#include <stdatomic.h>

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

/* Shared with that child. */
struct command_run {
    struct command_result result;
    atomic_int group; /* the command's process group, until it has been reaped */
};

/* Returns -ETIME after the deadline and -ECANCELED after SIGTERM, once the command is gone. */
int command_run(const struct command *command, struct command_run *run);
/* For the parent, before it abandons the child. */
void command_kill(const struct command_run *run);
