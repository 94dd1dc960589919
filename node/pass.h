/* A node's life, and the order of its pass. docs/architecture.md gives the reasons. */
#pragma once

#include "node/node.h"

/* Takes over the config. */
int node_new(sd_event *event, struct config *config, const struct node_options *options,
             struct node **ret);
void node_free(struct node *node);
DEFINE_CLEANUP(struct node *, node_free)

/* These may not be called from within a pass. The first updates the world and judges, at once. */
void node_refresh(struct node *node);
void node_set_config(struct node *node, struct config *config);
/* For a child's copy of the node: judges the samples at hand by another config, and acts on
 * nothing. */
void node_suppose_config(struct node *node, struct config *config);
