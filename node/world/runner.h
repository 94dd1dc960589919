/* Brings one runner up to date with its samples: its settings, processes, identity and variables.
 * Samples arrive at different times and may be of a listener that has ended, so each is used only
 * if it is of the process that runs now. */
#pragma once

#include "node/node.h"

void runner_update(struct node *node, struct runner *runner);
/* The runner's id with any links in its folder resolved, once a probe has done that; else its plain
 * id. */
const char *runner_real_id(struct world *world, struct runner *runner);
