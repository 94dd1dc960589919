/* Keeps a runner in a container out of service, and brings it back.
 *
 * A container ends with its listener, and its restart policy starts another. So the listener's
 * parent, its wrapper, is paused for as long as the runner is out, with every process above it in
 * the container. The container stays up, its devices and disks can still be judged, and an
 * operator's `docker stop` keeps its meaning. */
#pragma once

#include "daemon/service/plan.h"

/* The next two functions do nothing if the receipt names no wrapper. */
void container_pause_wrapper(const struct receipt *receipt);
/* Forgets a wrapper that holds nothing back any more, and lets it go on. */
void container_tidy(struct receipt *receipt);

/* Lets the wrapper go on, and starts the container if it then ends and stays down. This blocks, and
 * runs in a child. */
int container_restore(const struct settings *settings, struct receipt *receipt);
