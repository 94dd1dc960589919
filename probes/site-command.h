/* Runs one site command, in a child that watches over it. */
#pragma once

#include <stdatomic.h>

#include "probes/facts.h"

/* Between SIGTERM and SIGKILL. A hard kill can leak the VRAM of a GPU test. */
#define SITE_GRACE_USEC (3 * USEC_PER_SEC)

/* Shared with that child. */
struct site_run {
    struct site_result result;
    atomic_int group; /* the command's process group, until it has been reaped */
};

/* Returns -ETIME after the deadline and -ECANCELED after SIGTERM, once the command is gone. */
int site_command_run(const struct world *world, const struct site *site, struct site_run *run);
/* For the parent, before it abandons the child. */
void site_command_kill(const struct site_run *run);
