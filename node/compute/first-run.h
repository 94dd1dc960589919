/* A run with a setup that has never passed may be what takes the node down. So a note of it is
 * saved first, and testing stops if a reset or a reboot comes while that note stands. */
#pragma once

#include "node/compute/run.h"

/* Makes the note, and returns whether the run may begin. */
bool first_run_is_noted(struct node *node, bool is_ordered);
void first_run_take_result(struct node *node, const struct test_run *run);
/* Looks for a reset, and drops the note once none can follow. */
void first_run_follow(struct node *node);
