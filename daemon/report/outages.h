/* The times for which an enrolled runner could take no job, or in observe mode would not have. */
#pragma once

#include "daemon/daemon.h"

void outages_update(struct daemon *daemon);
/* Those that go on, as an array of records that end now. */
json_t *outages_ongoing(const struct daemon *daemon);
