/* A queue of records that wait to be written, or of events that wait to be sent, oldest first.
 *
 * The queue is saved in the same write as whatever gave rise to its items, so a crash neither loses
 * nor repeats one. The items are finished JSON, so those of another release go out unchanged. */
#pragma once

#include "common/json.h"

/* A zeroed backlog is empty. */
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

/* Returns NULL past the end. */
static inline json_t *backlog_get(const struct backlog *backlog, size_t index) {
    return json_array_get(backlog->items, index);
}
