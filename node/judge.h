/* Calls the checks and policy, and sets each standing and placement. Missing data is handled here,
 * once, so that no check passes without any. */
#pragma once

#include "node/node.h"

void node_judge(struct node *node);
