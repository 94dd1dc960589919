/* Starts the tests that are due, and ends those that are in a job's way. */
#pragma once

#include "node/node.h"

/* After judging. */
void tester_run(struct node *node);
void tester_done(struct node *node);
/* Whether a job of this runner must wait for a test: on its own GPUs, or one that is ending on
 * their hive, since a reset would take that whole. */
bool tester_is_in_way(const struct node *node, const struct runner *runner);
