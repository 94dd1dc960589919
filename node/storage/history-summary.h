/* What the records of a period add up to. */
#pragma once

#include "common/json.h"

/* An outage's check, while the runner has no listener and we do not keep it out. */
#define OUTAGE_DOWN "down"

struct history_summary {
    uint64_t since_wall_usec, until_wall_usec;
    json_t *jobs, *outages, *leaks;
    uint64_t first_wall_usec; /* of the whole history */
    json_t *runners;
    uint64_t n_caught;
};

struct history_summary history_summary_new(uint64_t since_wall_usec, uint64_t until_wall_usec);
void history_summary_add_runner(struct history_summary *summary, const char *name);
/* For every record, whatever the filter: availability is of time, and not of some kind of job. */
void history_summary_note(struct history_summary *summary, const json_t *record, bool is_of_runner);
/* For those that the filter lets through. */
void history_summary_add(struct history_summary *summary, const json_t *record);
/* Also frees it. */
json_t *history_summary_finish(struct history_summary *summary, const char *node);

/* Whether the record is of a fault that took a runner out, and cost no job. */
bool outage_is_caught_fault(const json_t *record);
