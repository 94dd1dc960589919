/* Starts the GPU tests that are due, and ends those that are in a job's way.
 *
 * A first run, whose setup has never passed here, may be what takes the node down. A note of it is
 * therefore saved before it begins, and testing halts if a reset or a reboot comes while the note
 * stands. */
#pragma once

#include "node/node.h"

/* Call in each pass, after judging. */
void tester_run(struct node *node);
void tester_done(struct node *node);
/* Returns whether a job of this runner must wait for a test to end. A test elsewhere on the hive
 * counts too, since a reset would take the whole hive. */
bool tester_is_in_way(const struct node *node, const struct runner *runner);
