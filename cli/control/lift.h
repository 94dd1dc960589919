/* Lifting a hold or a latch while there is no daemon. It is taken out of what the daemon has
 * published, with a note that has the next daemon lift it too. */
#pragma once

#include "cli/cli.h"

/* `kind` is "hold" or "latch"; the operand says whose, or of which check. Returns -1 if there is a
 * daemon to ask, or nothing to lift; else an exit status. */
int lift_without_daemon(const struct arguments *arguments, const char *kind);
/* Lifts all that keeps out a runner which is no longer enrolled. Returns an exit status. */
int lift_runner_without_daemon(const struct arguments *arguments, const char *name);
