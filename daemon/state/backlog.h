/* Objects that wait to go somewhere, oldest first. They are saved with the state, in the same write
 * as whatever gave rise to them, so a crash neither loses one nor makes it anew. */
#pragma once

#include "common/json.h"

/* Zeroed, it is empty. */
struct backlog {
    json_t *items;
    size_t bytes;
};

/* Takes over the item, which may not change later, and gives it an "id". */
void backlog_add(struct backlog *backlog, json_t *item);
void backlog_remove(struct backlog *backlog, size_t index);
bool backlog_is_full(const struct backlog *backlog);
void backlog_clear(struct backlog *backlog);

json_t *backlog_save(const struct backlog *backlog);
void backlog_load(struct backlog *backlog, const json_t *saved);

static inline size_t backlog_count(const struct backlog *backlog) {
    return json_array_size(backlog->items);
}

/* NULL past the end. */
static inline json_t *backlog_get(const struct backlog *backlog, size_t index) {
    return json_array_get(backlog->items, index);
}
