/* Every runner that an orchestrator knows, as an array of objects with name, state, labels, node
 * and cause. The states are online, busy, out, offline and starting; and for a sick node that is
 * not tainted, degraded. */
#pragma once

#include "clients/api.h"
#include "config/settings.h"

int fleet_from_github(const struct settings *settings, json_t **ret, struct trouble *trouble);
int fleet_from_kubernetes(const struct settings *settings, json_t **ret, struct trouble *trouble);
