/* What the records of a period add up to. */
#pragma once

#include "common/json.h"

struct history_summary {
    uint64_t since_wall_usec, until_wall_usec;
    json_t *jobs, *outages, *leaks;
};

struct history_summary history_summary_new(uint64_t since_wall_usec, uint64_t until_wall_usec);
void history_summary_add(struct history_summary *summary, const json_t *record);
/* Also frees it. */
json_t *history_summary_finish(struct history_summary *summary);
