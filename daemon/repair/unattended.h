/* Decides when the daemon begins a repair by itself, as [recovery] allows. The cap on attempts
 * keeps a fault that returns from putting the node into a loop. */
#pragma once

#include "daemon/repair/state.h"

struct repair_terms unattended_terms(const struct settings *settings);
/* Whether the plan's faults are latched, or have shown no progress for long enough. */
bool unattended_is_due(struct recovery *recovery, const struct repair_plan *plan);
/* The work of each pass while no repair is under way. */
void unattended_watch(struct recovery *recovery);
