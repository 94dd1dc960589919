/* Keeping a runner in a container out, and bringing it back.
 *
 * A container ends with its listener, and its restart policy starts another. So the listener's
 * parent, its wrapper, is paused for as long as the runner is out, with all above it. The container
 * stays up, its devices and disks can still be judged, and an operator's `docker stop` keeps its
 * meaning. */
#pragma once

#include "daemon/service/plan.h"

/* These do nothing without a wrapper. */
void container_pause_wrapper(const struct receipt *receipt);
/* Forgets a wrapper that holds nothing back any more, and lets it go on. */
void container_tidy(struct receipt *receipt);

/* In a child: lets the wrapper go on, and starts the container if that ends and stays down. */
int container_restore(const struct settings *settings, struct receipt *receipt);
