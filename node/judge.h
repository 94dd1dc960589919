/* Calls the checks and then policy, and has each standing and placement decided. Missing data is
 * handled here, once, so that no check can pass without a measurement. */
#pragma once

#include "node/node.h"

void node_judge(struct node *node);
