#include "daemon/cleanup/remedies/spared.h"

#include <inttypes.h>

#include "common/quantity.h"

#define SHOWN_MAX 4
/* For the order alone, where it may be inodes that are short. */
#define FILE_BYTES (4 * KIB)

/* What was not counted is a whole folder. */
static uint64_t weight_of(const struct spared *spared) {
    return spared->bytes + spared->n_files * FILE_BYTES ?: UINT64_MAX;
}

static int compare_weights(const void *a, const void *b) {
    return (weight_of(a) < weight_of(b)) - (weight_of(a) > weight_of(b));
}

void spared_list_add(struct spared_list *list, const struct place *place, struct spared spared) {
    struct spared *slot = list->items;

    spared.place_digest = digest_string(DIGEST_START, place->path);
    if (list->count < ELEMENTSOF(list->items)) {
        list->items[list->count++] = spared;
        return;
    }
    FOR_EACH(item, list->items, list->count)
        if (weight_of(item) < weight_of(slot))
            slot = item;
    if (weight_of(slot) < weight_of(&spared))
        *slot = spared;
}

bool spared_list_awaits_job(const struct spared_list *list) {
    FOR_EACH(spared, list->items, list->count)
        if (spared->awaits_job)
            return true;
    return false;
}

static void describe(const struct spared *spared, bool may_name, struct text *text) {
    if (spared->awaits_job) {
        text_join(text, " ", "Making room in %s waits for %s to end.", spared->what, spared->why);
        return;
    }
    if (may_name)
        text_join(text, " ", "Spared: %s", spared->what);
    else
        text_join(text, " ", "Spared: something of runner %s", spared->owner);
    if (spared->n_files > 1)
        text_addf(text, " (%s in %" PRIu64 " files)", BYTES(spared->bytes), spared->n_files);
    else if (spared->bytes > 0)
        text_addf(text, " (%s)", BYTES(spared->bytes));
    text_addf(text, ", since %s.", spared->why);
}

char *spared_list_describe(struct spared_list *list, const struct place *place,
                           const struct world *world, const struct viewer *viewer) {
    struct text text = {0};
    size_t n_shown = 0;

    qsort(list->items, list->count, sizeof(*list->items), compare_weights);
    FOR_EACH(spared, list->items, list->count) {
        const struct runner *owner = world_find_runner(world, spared->owner);

        if (spared->place_digest == digest_string(DIGEST_START, place->path) &&
            n_shown++ < SHOWN_MAX)
            describe(spared, !*spared->owner || (owner && viewer_owns(viewer, owner)), &text);
    }
    return text_take(&text);
}
