#include "daemon/state/backlog.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/quantity.h"

#define ITEMS_MAX 1000
/* This limit keeps the state file far below its own. */
#define BYTES_MAX (2 * MIB)

static size_t size_of(const json_t *item) {
    return json_dumpb(item, NULL, 0, JSON_COMPACT);
}

static void append(struct backlog *backlog, json_t *item) {
    backlog->items = backlog->items ?: must(json_array());
    backlog->bytes += size_of(item);
    json_array_append_new(backlog->items, item);
}

void backlog_add(struct backlog *backlog, json_t *item) {
    static uint64_t n_ids;

    json_object_set_new(must(item), "id",
                        json_textf("%" PRIx64 "-%" PRIu64, clock_usec(CLOCK_REALTIME), ++n_ids));
    append(backlog, item);
}

void backlog_remove(struct backlog *backlog, size_t index) {
    backlog->bytes -= size_of(backlog_get(backlog, index));
    json_array_remove(backlog->items, index);
}

bool backlog_is_full(const struct backlog *backlog) {
    return backlog_count(backlog) >= ITEMS_MAX || backlog->bytes >= BYTES_MAX;
}

void backlog_clear(struct backlog *backlog) {
    json_decref(backlog->items);
    *backlog = (struct backlog){0};
}

json_t *backlog_save(const struct backlog *backlog) {
    return must(backlog->items ? json_copy(backlog->items) : json_array());
}

void backlog_load(struct backlog *backlog, const json_t *saved) {
    json_t *item;
    size_t i;

    json_array_foreach(saved, i, item)
        if (json_is_object(item))
            append(backlog, json_incref(item));
}
