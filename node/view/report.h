/* Describes the node as JSON, for `check --json`, `status --json` and /v1/status. Scripts read
 * this, so fields may be added but never removed. */
#pragma once

#include "node/node.h"
#include "node/view/viewer.h"

json_t *node_report(struct node *node, const struct viewer *viewer);
/* Adds a line for each of the operator's secrets that a job's user can read. */
void secrets_add_problems(struct node *node, json_t *problems);
