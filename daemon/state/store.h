/* Keeps a JSON file current, from children, so that a full or stuck disk delays no answer.
 *
 * Whoever must not act before something is saved takes a mark, and asks about it on each pass. */
#pragma once

#include "node/node.h"
#include "node/storage/state.h"

struct store;

struct store *store_new(struct node *node, mode_t mode);
/* The first should outlive a reboot, and the last should be one that no disk holds up. */
void store_add_copy(struct store *store, const char *folder, const char *name);
void store_free(struct store *store);

/* The newest content, or NULL. Saving goes on from there. */
json_t *store_read(struct store *store);
/* For the state itself: makes the folders, takes the lock (-EBUSY), sets aside what cannot be read,
 * and steers clear of a later version's files. */
int store_claim(struct store *store);

/* Takes over `content`, and starts saving it if it has changed. No part of it may change later. */
void store_update(struct store *store, json_t *content);
/* What store_update() was last given, or NULL. */
json_t *store_content(const struct store *store);

/* Stands for what is true now, and will be in the next update. */
uint64_t store_mark(const struct store *store);
/* Whether that is saved in some copy, or in all. Neither waits for a copy that fails. */
bool store_has_saved(const struct store *store, uint64_t mark);
bool store_has_saved_everywhere(const struct store *store, uint64_t mark);
/* Whether it is saved where it outlives a reboot. */
bool store_is_durable(const struct store *store, uint64_t mark);
bool store_is_idle(const struct store *store);
/* Adds a line for each thing that is wrong. */
void store_add_problems(const struct store *store, json_t *problems);

/* Members that can be large, and are left out where a full disk has no room for them. */
#define STORE_RECORDS_KEY "unwritten_records"
#define STORE_EVENTS_KEY "unsent_events"
/* How many of each were left out or dropped, and when last. */
#define STORE_LOST_RECORDS_KEY "lost_records"
#define STORE_LOST_EVENTS_KEY "lost_events"
#define STORE_LOST_TIME_KEY "lost_usec"
