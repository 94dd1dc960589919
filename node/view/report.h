/* The report of `check --json`, `status --json` and /v1/status. Fields may be added, never removed.
 */
#pragma once

#include "node/node.h"
#include "node/view/viewer.h"

json_t *node_report(struct node *node, const struct viewer *viewer);
