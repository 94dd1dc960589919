/* Tells the world what has been decided: the journal, outages, metrics and the orchestrators. No
 * verdict or hook waits for any of them. */
#pragma once

#include "daemon/state/loader.h"
#include "daemon/state/recorder.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct reports;

struct reports *reports_new(struct node *node, const struct store *store, struct recorder *recorder,
                            const struct loader *loader);
void reports_free(struct reports *reports);

/* The two steps of a pass. The state is saved between them. */
void reports_take_stock(struct reports *reports);
void reports_send(struct reports *reports);
/* All is tried afresh: the settings have changed, or we are to be removed. */
void reports_reset(struct reports *reports, bool leaving);
/* Whether all has been said, or there is no use in waiting for that. */
bool reports_are_idle(const struct reports *reports);

/* Returns whether the webhook is to hear of it. The records are those of job-record.h. */
bool reports_note_job_start(struct reports *reports, const struct runner *runner,
                            const struct history_record *record);
void reports_note_job_end(struct reports *reports, struct runner *runner,
                          const struct history_record *record);
void reports_note_leftover(struct reports *reports, const char *remedy, const char *action);
void reports_note_hook(struct reports *reports, const char *hook, uint64_t usec);

char *reports_format_metrics(struct reports *reports);
/* By name, for each orchestrator in use: why it fails, or null. */
json_t *reports_describe_orchestrators(const struct reports *reports);
void reports_add_problems(const struct reports *reports, json_t *problems);

void reports_save(const struct reports *reports, json_t *state);
void reports_load(struct reports *reports, const json_t *state);
