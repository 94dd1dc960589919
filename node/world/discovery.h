/* Decides which runners there are: those in the config, those named on the command line, and those
 * that probes have found. The list is built anew at each update, but a runner keeps its struct for
 * as long as it has the same id, so its jobs, holds and receipts stay with it. */
#pragma once

#include "node/node.h"

/* Builds the list of runners, and brings each up to date with its samples. */
void runners_update(struct node *node);
/* Makes a runner of the pod in which this process waits for its verdict. */
void node_note_pod_waiter(struct node *node, const char *pod, struct process_id process);
