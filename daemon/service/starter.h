/* The operations of each thing that can start a runner: systemd, a container's command, or a loop.
 *
 * The runner's home picks the starter (see model/home.h), and the receipt remembers it, since a
 * runner may have left the node by the time it is restored. The service knows only this table. */
#pragma once

#include "daemon/service/listener.h"

struct starter_operations {
    /* Withdrawing and restoring block, and run in a child. Each can be repeated, and -EBUSY means
     * "not now" and is no failure. Each clears receipt->withdrawn if nothing is left for us to
     * undo. */
    int (*withdraw)(const struct desired *desired, struct progress *progress);
    /* NULL if the runner comes back by itself once its gate opens. -ENOLINK means that the operator
     * wants the runner down, so that it is no longer ours to start. */
    int (*restore)(const struct settings *settings, struct receipt *receipt);

    /* Says why nothing would start the runner again if we ended its listener, or returns NULL.
     * Optional. `has_waited` tells whether a `runner-health wait` loop has ever asked for it. */
    const char *(*find_restart_obstacle)(const struct runner *runner, bool has_waited);
};

const struct starter_operations *starter_operations(enum starter starter);
