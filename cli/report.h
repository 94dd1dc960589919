/* The node's report as the commands read it, from /v1/status or from a measurement of their own.
 *
 * No string in a report that was read here is NULL. */
#pragma once

#include "cli/cli.h"
#include "node/view/report-format.h"

int exit_status_of(enum verdict verdict);

/* Takes over `json`, which may be NULL. */
void report_read(json_t *json, struct report *ret);
/* Asks the daemon for its report. Without one, this returns false and an empty report. */
bool report_try_fetch(const struct arguments *arguments, struct report *ret);
/* Asks the daemon for its report. On failure it complains, and returns an exit status. */
int report_fetch(const struct arguments *arguments, struct report *ret);
void report_done(struct report *report);
#define _cleanup_report_ _cleanup_(report_done)

/* Both return NULL if the report has no such entry. */
const struct report_runner *report_find_runner(const struct report *report, const char *name);
const struct report_hold *report_find_gpu_hold(const struct report *report, const char *address);
