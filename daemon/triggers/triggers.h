/* Runs probes as soon as the system says that something has changed: a device, a mount, a .env, a
 * Docker engine or a unit.
 *
 * A trigger only brings a measurement forward, and never makes a finding itself. A lost event
 * therefore costs only time, since the next round measures everything anyway. */
#pragma once

#include "node/node.h"

struct triggers;

struct triggers *triggers_new(struct node *node);
/* Adjusts what is watched to the runners and engines that there are now. */
void triggers_update(struct triggers *triggers);
void triggers_free(struct triggers *triggers);
