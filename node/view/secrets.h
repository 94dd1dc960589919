/* Words what the probe of secrets has found, for `status` and `config --check` alike. */
#pragma once

#include "node/node.h"

/* Adds a line for each of the operator's secrets that a job's user can read. */
void secrets_add_problems(struct node *node, json_t *problems);
