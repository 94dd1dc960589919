/* All the events of the system that the daemon wakes on. See trigger.h. */
#pragma once

#include "node/node.h"

struct triggers;

struct triggers *triggers_new(struct node *node);
/* Follows the runners and engines that there are. */
void triggers_update(struct triggers *triggers);
void triggers_free(struct triggers *triggers);
