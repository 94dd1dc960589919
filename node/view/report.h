/* Describes the node as JSON, for `check --json`, `status --json` and /v1/status. Scripts read
 * this, so fields may be added but never removed. */
#pragma once

#include "node/node.h"
#include "node/view/viewer.h"

json_t *node_report(struct node *node, const struct viewer *viewer);
