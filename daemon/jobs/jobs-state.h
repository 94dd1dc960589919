/* What is saved of each job. */
#pragma once

#include "node/node.h"

json_t *jobs_save(const struct world *world);
void jobs_load(struct world *world, const json_t *saved, bool same_boot);
