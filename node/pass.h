/* Creates a node and runs its passes and rounds.
 *
 * A pass updates the world if its shape may have changed, judges, lets the node's owner act, and
 * starts the probes that were asked for. docs/architecture.md gives the reasons for that sequence.
 */
#pragma once

#include "node/node.h"

/* Takes over the config. */
int node_new(sd_event *event, struct config *config, const struct node_options *options,
             struct node **ret);
void node_free(struct node *node);
DEFINE_CLEANUP(struct node *, node_free)

/* Updates the world and judges it at once. Must not be called from within a pass. */
void node_refresh(struct node *node);
/* Takes over the config, and refreshes the node as above. */
void node_set_config(struct node *node, struct config *config);
/* Judges the samples at hand by another config, and acts on nothing. This is only for a child's
 * copy of the node. */
void node_suppose_config(struct node *node, struct config *config);
