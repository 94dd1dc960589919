/* Writes the history from children, so that a full or stuck disk delays no answer.
 *
 * Each record is written exactly once. It is saved with the state before it is written, and stays
 * there until that is done. The next daemon finds it in the file if a crash came in between. */
#pragma once

#include "daemon/state/store.h"
#include "node/storage/history.h"

struct recorder;

struct recorder *recorder_new(struct node *node, const struct store *store, const char *folder);
void recorder_free(struct recorder *recorder);
const char *recorder_folder(const struct recorder *recorder);

/* Queues a copy of the record, with the version, an id and, unless it has one, the time. */
void recorder_queue(struct recorder *recorder, const struct history_record *record);
/* Takes over a record that is still JSON. */
void recorder_add(struct recorder *recorder, json_t *object);
/* After the state has been handed to the store. */
void recorder_update(struct recorder *recorder);
/* Whether all is written, or there is no use in waiting for that. */
bool recorder_is_idle(const struct recorder *recorder);
void recorder_add_problems(const struct recorder *recorder, json_t *problems);
void recorder_save(const struct recorder *recorder, json_t *state);
void recorder_load(struct recorder *recorder, const json_t *state);
