/* Writes each GPU's faults, latches and tests into the history, and has the evidence saved when a
 * fault latches.
 *
 * The logbook compares each pass with what it has noted so far. Those notes are saved with the
 * records that they gave rise to, so a restart neither repeats a record nor loses the evidence. */
#pragma once

#include "daemon/state/evidence.h"

struct logbook;

struct logbook *logbook_new(struct node *node, struct recorder *recorder,
                            struct evidence *evidence);
void logbook_free(struct logbook *logbook);

/* Call this in each pass, before the state is saved. */
void logbook_update(struct logbook *logbook);

json_t *logbook_save(const struct logbook *logbook);
void logbook_load(struct logbook *logbook, const json_t *saved);
