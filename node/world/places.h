/* Lists the paths whose filesystems a runner's jobs depend on. The disk checks and cleanup work on
 * these places alone, so they agree on what matters. */
#pragma once

#include "node/node.h"

/* Updates the places of a runner. With NULL it updates those of the node, which has places only
 * while no runner is on the host. */
void places_update(struct node *node, struct runner *runner);
