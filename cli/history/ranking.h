#pragma once

#include "cli/cli.h"

/* `history --nodes FILE...`: the nodes side by side, the worst first. Returns an exit status. */
int rank_nodes(const struct arguments *arguments);
