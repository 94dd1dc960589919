/* Builds the world's list of GPUs from KFD, the PCI bus and the GPUs that we remember. A GPU that
 * has fallen off the bus is in neither of the first two, so only our memory can show that it is
 * missing. */
#pragma once

#include "common/json.h"
#include "probes/facts.h"

void inventory_update(struct world *world);
/* Takes the GPUs that KFD lists now as the right ones, and excuses all others. */
void inventory_accept(struct world *world);

json_t *inventory_save(const struct world *world);
void inventory_load(struct world *world, const json_t *saved);
