#include "node/sampling/slot.h"

#include "common/quantity.h"

/* Facts up to this size are kept whole, so that a reader may copy any member. */
#define WHOLE_FACTS_BYTES (32 * KIB)

bool slot_store_facts(struct slot *slot, uint64_t started_usec, const void *facts) {
    const struct probe *probe = probe_get(slot->probe);
    size_t whole_size = probe_facts_size(slot->probe);
    size_t size = probe->used_size ? probe->used_size(facts) : whole_size;
    bool changed =
        !slot->sample.facts || size != slot->facts_size || memcmp(facts, slot->facts, size) != 0;

    free(TAKE_PTR(slot->earlier_facts));
    if (!slot->sample.facts)
        free(TAKE_PTR(slot->facts));
    if (changed) {
        slot->earlier_facts = slot->facts;
        slot->facts =
            memcpy(xcalloc(1, whole_size <= WHOLE_FACTS_BYTES ? whole_size : size), facts, size);
        slot->facts_size = size;
        slot->version++;
    }
    slot->sample = (struct sample){.facts = slot->facts,
                                   .earlier_facts = changed ? slot->earlier_facts : slot->facts,
                                   .last_facts = slot->facts,
                                   .started_usec = started_usec};
    if (slot->is_renewing)
        slot->renewed_usec = started_usec;
    return changed && probe->shapes;
}

bool slot_store_error(struct slot *slot, uint64_t started_usec, int error, const char *reading) {
    bool changed = slot->sample.error != error;

    slot->sample.facts = slot->sample.earlier_facts = NULL;
    slot->version += changed;
    slot->sample.error = error;
    slot->sample.n_failures = MIN(slot->sample.n_failures + 1, 1000U);
    slot->sample.started_usec = started_usec;
    if (slot->is_renewing)
        slot->renewed_usec = started_usec;
    COPY_STRING(slot->sample.reading, reading);
    return changed && (probe_get(slot->probe)->shapes || probe_get(slot->probe)->of_engine);
}
