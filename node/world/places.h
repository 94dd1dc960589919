#pragma once

#include "node/node.h"

/* The paths of a runner or, with NULL, of a node that has none on the host. */
void places_update(struct node *node, struct runner *runner);
