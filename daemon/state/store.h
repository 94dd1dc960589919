/* Keeps one or two copies of a JSON file current. Children do the writing, so that a full or stuck
 * disk delays no answer.
 *
 * Some actions must not happen before their cause is saved. The code that plans one takes a mark,
 * and asks on each pass whether that mark has been saved. */
#pragma once

#include "node/node.h"
#include "node/storage/state.h"

struct store;

struct store *store_new(struct node *node, mode_t mode);
/* The first copy should outlive a reboot. The last should be in memory, where no disk holds it up.
 */
void store_add_copy(struct store *store, const char *folder, const char *name);
void store_free(struct store *store);

/* Returns the content of the newest copy, or NULL. The serial goes on counting from that copy's. */
json_t *store_read(struct store *store);
/* Prepares the store of the state itself: makes the folders, sets aside files that cannot be read,
 * and avoids a later version's files. Returns -EBUSY if another daemon has the lock. */
int store_claim(struct store *store);

/* Takes over `content`, and starts saving it if it has changed. No part of it may change later. */
void store_update(struct store *store, json_t *content);
/* Returns what store_update() was last given, or NULL. */
json_t *store_content(const struct store *store);

/* Returns a mark that stands for all that is true now, and so will be in the next update. */
uint64_t store_mark(const struct store *store);
/* Whether the mark is saved in some copy, or in all. A copy that fails to save is not waited for.
 */
bool store_has_saved(const struct store *store, uint64_t mark);
bool store_has_saved_everywhere(const struct store *store, uint64_t mark);
/* Whether the mark is saved where it outlives a reboot. */
bool store_is_durable(const struct store *store, uint64_t mark);
bool store_is_idle(const struct store *store);
/* Adds a line for each thing that is wrong. */
void store_add_problems(const struct store *store, json_t *problems);

/* The keys of the backlogs, which are left out if a full disk has no room for them. */
#define STORE_RECORDS_KEY "unwritten_records"
#define STORE_EVENTS_KEY "unsent_events"
/* The keys that say how many records and events were lost in that way, and when last. */
#define STORE_LOST_RECORDS_KEY "lost_records"
#define STORE_LOST_EVENTS_KEY "lost_events"
#define STORE_LOST_TIME_KEY "lost_usec"
