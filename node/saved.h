/* What the node keeps from one daemon to the next. */
#pragma once

#include "node/node.h"

/* What it has learned of the hardware, which `check` uses too: the GPUs, the ledger and the
 * kernel's events. */
void node_save_hardware(struct node *node, json_t *state);
void node_load_hardware(struct node *node, const json_t *state, bool same_boot);

/* All of it. "runners" has an entry for each of world.all_runners, to which other parts add. */
void node_save(struct node *node, json_t *state);
void node_load(struct node *node, const json_t *state, bool same_boot);

/* Ends the faults of one check, or of all if it is NULL, and forgives what led to them.
 * Returns how many were latched. */
size_t node_clear(struct node *node, const char *check, const char *gpu);
/* Takes today's GPUs and partitions as right, and forgives nothing else. Returns as node_clear().
 */
size_t node_accept_gpus(struct node *node);
