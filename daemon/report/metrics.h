/* The metrics, in Prometheus's text format. Counters start over with the daemon. */
#pragma once

#include "daemon/report/context.h"

void metrics_count_job(struct reports *reports, const struct runner *runner, const char *outcome);
void metrics_count_cleanup(struct reports *reports, const char *remedy, const char *action);
void metrics_count_outage(struct reports *reports, const struct runner *runner, const char *check,
                          uint64_t usec);
void metrics_count_caught_fault(struct reports *reports);
void metrics_count_hook(struct reports *reports, const char *hook, uint64_t usec);

char *metrics_format(struct reports *reports);
