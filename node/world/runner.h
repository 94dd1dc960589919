/* Brings one runner up to date with its samples: its settings, processes, identity and variables.
 */
#pragma once

#include "node/node.h"

void runner_update(struct node *node, struct runner *runner);
/* Where the runner really is, once that is known; else where it was said to be. */
const char *runner_real_id(struct world *world, struct runner *runner);
