/* runner-health history --nodes: the summaries of many nodes side by side, the worst first.
 *
 * Most jobs fail through their own code, and do so on every node. So a node's failures count
 * against it only as far as they exceed the other nodes', by more than chance would explain. */
#pragma once

#include "cli/cli.h"

/* Returns an exit status. */
int rank_nodes(const struct arguments *arguments);
