/* The times for which an enrolled runner could take no job, or in observe mode would not have. */
#pragma once

#include "daemon/report/context.h"

void outages_update(struct reports *reports);
/* Those that go on, as an array of records that end now. */
json_t *outages_ongoing(const struct node *node);

json_t *outages_save(const struct world *world);
void outages_load(struct world *world, const json_t *saved);
