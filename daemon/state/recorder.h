/* Writes the history from children, so that a full or stuck disk delays no answer.
 *
 * Each record is written exactly once. A record is saved with the state first, and stays there
 * until it is in the history. After a crash between those steps, the next daemon finds the record
 * at the end of the history, and does not write it again. */
#pragma once

#include "daemon/state/store.h"
#include "node/storage/history.h"

struct recorder;

struct recorder *recorder_new(struct node *node, const struct store *store, const char *folder);
void recorder_free(struct recorder *recorder);
const char *recorder_folder(const struct recorder *recorder);

/* Queues a copy of the record, with the version, an id and, unless it has one, the time. */
void recorder_queue(struct recorder *recorder, const struct history_record *record);
/* Starts writing the records that are saved. Call this after store_update(). */
void recorder_update(struct recorder *recorder);
/* Whether every record is written, or writing fails, so that waiting would be of no use. */
bool recorder_is_idle(const struct recorder *recorder);
void recorder_add_problems(const struct recorder *recorder, json_t *problems);
void recorder_save(const struct recorder *recorder, json_t *state);
void recorder_load(struct recorder *recorder, const json_t *state);
