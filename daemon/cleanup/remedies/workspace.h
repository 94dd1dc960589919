#pragma once

#include "daemon/cleanup/remedies/handback.h"

/* Gives the runner what its finished jobs have changed in its checkouts and its own folders. On
 * request, that goes for all that is older than its live job. In a child. */
int workspace_repair(const struct subject *subject, bool on_request, bool dry_run,
                     atomic_bool *unhurried, struct handback_result *result);
/* Why workspace_repair() could not begin, or NULL. */
const char *workspace_obstacle(int error);
