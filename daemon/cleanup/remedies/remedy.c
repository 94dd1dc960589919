#include "daemon/cleanup/remedies/remedy.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/quantity.h"

#define SHOWN_MAX 4
/* Each file adds this to an item's rank, since it may be inodes that the disk lacks. */
#define FILE_BYTES (4 * KIB)

struct target *targets_add(struct targets *targets, struct claim claim, const char *id,
                           const char *what_format, ...) {
    va_list arguments;

    if (targets->count == TARGETS_MAX)
        return NULL;

    struct target *target = ARRAY_APPEND(targets->items, targets->count);
    COPY_STRING(target->id, id);
    target->proof = claim.proof;
    if (claim.job)
        target->job = *claim.job;
    va_start(arguments, what_format);
    vsnprintf(target->what, sizeof(target->what), what_format, arguments);
    va_end(arguments);
    return target;
}

void outcome_set(struct outcome *outcome, enum outcome_kind kind, const char *format, ...) {
    va_list arguments;

    outcome->kind = kind;
    va_start(arguments, format);
    vsnprintf(outcome->text, sizeof(outcome->text), format, arguments);
    va_end(arguments);
}

struct note *work_add_note(struct work *work) {
    return work->n_notes < NOTES_MAX ? &work->notes[work->n_notes++] : NULL;
}

/* An item that was not measured is a whole folder, and ranks first. */
static uint64_t weight_of(const struct kept_item *item) {
    return item->bytes + item->n_files * FILE_BYTES ?: UINT64_MAX;
}

static int compare_weights(const void *a, const void *b) {
    return (weight_of(a) < weight_of(b)) - (weight_of(a) > weight_of(b));
}

void kept_list_add(struct kept_list *list, const struct place *place, struct kept_item item) {
    struct kept_item *slot = list->items;

    item.place_digest = digest_string(DIGEST_START, place->path);
    if (list->count < ELEMENTSOF(list->items)) {
        list->items[list->count++] = item;
        return;
    }
    FOR_EACH(other, list->items, list->count)
        if (weight_of(other) < weight_of(slot))
            slot = other;
    if (weight_of(slot) < weight_of(&item))
        *slot = item;
}

bool kept_list_awaits_job(const struct kept_list *list) {
    FOR_EACH(item, list->items, list->count)
        if (item->awaits_job)
            return true;
    return false;
}

static void describe(const struct kept_item *item, bool may_name, struct text *text) {
    if (item->awaits_job) {
        text_join(text, " ", "Making room in %s waits for %s to end.", item->what, item->why);
        return;
    }
    if (may_name)
        text_join(text, " ", "Spared: %s", item->what);
    else
        text_join(text, " ", "Spared: something of runner %s", item->owner);
    if (item->n_files > 1)
        text_addf(text, " (%s in %" PRIu64 " files)", BYTES(item->bytes), item->n_files);
    else if (item->bytes > 0)
        text_addf(text, " (%s)", BYTES(item->bytes));
    text_addf(text, ", since %s.", item->why);
}

char *kept_list_describe(struct kept_list *list, const struct place *place,
                         const struct world *world, const struct viewer *viewer) {
    struct text text = {0};
    size_t n_shown = 0;

    qsort(list->items, list->count, sizeof(*list->items), compare_weights);
    FOR_EACH(item, list->items, list->count) {
        const struct runner *owner = world_find_runner(world, item->owner);

        if (item->place_digest == digest_string(DIGEST_START, place->path) && n_shown++ < SHOWN_MAX)
            describe(item, !*item->owner || (owner && viewer_owns(viewer, owner)), &text);
    }
    return text_take(&text);
}
