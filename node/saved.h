/* What the node remembers between runs, apart from policy: its GPUs, its ledger and the kernel log.
 */
#pragma once

#include "node/node.h"

/* Adds its members to the state. They are built again only when they may have changed. */
void node_save_memory(struct node *node, json_t *state);
void node_load_memory(struct node *node, const json_t *state, bool same_boot);
/* Ends the faults of one check, or of all if it is NULL, and forgives what led to them.
 * Returns how many were latched. */
size_t node_clear(struct node *node, const char *check);
