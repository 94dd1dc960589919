/* The metrics, in Prometheus's text format. Counters start over with the daemon. */
#pragma once

#include "daemon/daemon.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* The runner may be NULL. */
void metrics_count_job(struct daemon *daemon, const struct runner *runner, const char *outcome);
void metrics_count_cleanup(struct daemon *daemon, const char *remedy, const char *action);
void metrics_count_outage(struct daemon *daemon, const struct runner *runner, const char *check,
                          uint64_t usec);
void metrics_count_hook(struct daemon *daemon, const char *hook, uint64_t usec);

char *metrics_format(struct daemon *daemon);
