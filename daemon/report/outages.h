/* Keeps track of outages: the times for which an enrolled runner could take no job, or in observe
 * mode would not have. An open outage is part of the saved state, so it outlasts a restart of the
 * daemon. When it ends, or its cause changes, it becomes a record in the history. */
#pragma once

#include "daemon/report/context.h"

/* The saved form of a struct outage. */
extern const struct field outage_fields[];

void outages_update(struct reports *reports);
/* The open outages, as an array of history records that end now. */
json_t *outages_ongoing(struct node *node);

json_t *outages_save(const struct world *world);
void outages_load(struct world *world, const json_t *saved);
