/* Tells the outside what each pass has decided: through the journal, the outages in the history,
 * the metrics and the orchestrators. Whatever can block runs in a child, one for each orchestrator,
 * so no verdict and no hook ever waits for a report. */
#pragma once

#include "daemon/state/loader.h"
#include "daemon/state/recorder.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct reports;

struct reports *reports_new(struct node *node, const struct store *store, struct recorder *recorder,
                            const struct loader *loader);
void reports_free(struct reports *reports);

/* The two steps of a pass. The state is saved between them, so that nothing is sent unsaved. */
void reports_take_stock(struct reports *reports);
void reports_send(struct reports *reports);
/* Has every orchestrator try afresh, because the settings have changed or we are being removed. */
void reports_reset(struct reports *reports, bool leaving);
bool reports_are_leaving(const struct reports *reports);
/* True if every orchestrator has either finished or failed, so that the daemon need not wait. */
bool reports_are_idle(const struct reports *reports);

/* Returns true if an event was queued for the webhook. */
bool reports_note_job_start(struct reports *reports, const struct runner *runner,
                            const struct history_record *record);
void reports_note_job_end(struct reports *reports, struct runner *runner,
                          const struct history_record *record);
void reports_note_leftover(struct reports *reports, const char *remedy, const char *action);
void reports_note_hook(struct reports *reports, const char *hook, uint64_t usec);

char *reports_format_metrics(struct reports *reports);
/* An object with a member for each orchestrator in use: why it fails, or null. */
json_t *reports_describe_orchestrators(const struct reports *reports);
void reports_add_problems(const struct reports *reports, json_t *problems);

void reports_save(const struct reports *reports, json_t *state);
void reports_load(struct reports *reports, const json_t *state);
