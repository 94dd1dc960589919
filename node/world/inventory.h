/* Merges KFD, the PCI bus and what we remember into the world's list of GPUs. */
#pragma once

#include "common/json.h"
#include "probes/facts.h"

void inventory_update(struct world *world);
/* Takes today's GPUs as right. */
void inventory_accept(struct world *world);

json_t *inventory_save(const struct world *world);
void inventory_load(struct world *world, const json_t *saved);
