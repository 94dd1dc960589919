/* The metrics, in Prometheus's text format, and the orchestrator that writes them to a file for
 * node-exporter. Gauges are read from the world each time, so they cannot be stale. Only the
 * counters are kept, and they start over with the daemon. */
#pragma once

#include "daemon/report/context.h"

struct metric_set *metrics_new(void);
void metrics_free(struct metric_set *metrics);

void metrics_count_job(struct metric_set *counters, const struct runner *runner,
                       const struct job_record *job);
void metrics_count_cleanup(struct metric_set *counters, const char *remedy, const char *action);
void metrics_count_outage(struct metric_set *counters, const struct runner *runner,
                          const char *check, uint64_t usec);
void metrics_count_caught_fault(struct metric_set *counters);
void metrics_count_hook(struct metric_set *counters, const char *hook, uint64_t usec);

char *metrics_format(struct reports *reports);
