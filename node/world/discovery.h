/* Which runners there are: those in the config, those named on the command line, those found. */
#pragma once

#include "node/node.h"

/* Also brings each up to date with its samples. */
void runners_update(struct node *node);
/* Makes a runner of the pod in which this process waits for its verdict. */
void node_note_pod_waiter(struct node *node, const char *pod, struct process_id process);
