/* Lifting a hold or a latch while there is no daemon.
 *
 * The hooks then go by what the daemon last published, so the obstacle is taken out of that file. A
 * note in the same file tells the next daemon to lift it too. */
#pragma once

#include "cli/cli.h"

enum lift_kind {
    LIFT_HOLD,
    LIFT_LATCH,
    LIFT_RUNNER, /* whatever keeps one runner out */
};

/* The command's operand says whose hold is meant, or which check's latch. Returns -1 if there is a
 * daemon to ask or nothing to lift, and otherwise an exit status. */
int lift_without_daemon(const struct arguments *arguments, enum lift_kind kind);
/* Lifts all that keeps out a runner which is no longer enrolled. Returns an exit status. */
int lift_runner_without_daemon(const struct arguments *arguments, const char *name);
