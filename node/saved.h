/* What the node remembers from one daemon to the next, and the operator's ways to make it forget.
 */
#pragma once

#include "node/node.h"

/* The part that `check` reads too: the GPUs, the ledger, the GPU test's results and the kernel's
 * events. */
void node_save_hardware(struct node *node, json_t *state);
void node_load_hardware(struct node *node, const json_t *state, bool same_boot);
struct hardware_json;
void hardware_json_free(struct hardware_json *json);

/* The node's whole state. "runners" has an entry for each of world.all_runners, to which other
 * modules add their own keys. */
void node_save(struct node *node, json_t *state);
void node_load(struct node *node, const json_t *state, bool same_boot);

/* Ends the faults of one check, or of all if it is NULL, and forgives what led to them.
 * Returns how many were latched. */
size_t node_clear(struct node *node, const char *check, const char *gpu);
/* True if that check has a latch that was set after this time. An empty name means any check. */
bool node_has_later_latch(const struct node *node, const char *check, uint64_t wall_usec);
/* Takes today's GPUs and partitions as right, and forgives nothing else. Returns how many latches
 * that has ended. */
size_t node_accept_gpus(struct node *node);
