#include "model/identity.h"

#include <inttypes.h>

#include "common/text.h"

const struct field gpu_identity_fields[] = {
    FIELD(struct gpu_identity, "serial", serial, .flags = FIELD_NULL_IF_EMPTY),
    FIELD_HEX(struct gpu_identity, "unique_id", unique_id),
    {0},
};

const struct field gpu_stay_fields[] = {
    FIELD(struct gpu_stay, "address", address),
    FIELD_STRUCT(struct gpu_stay, "identity", identity, gpu_identity_fields),
    FIELD_DATE(struct gpu_stay, "since", since_wall_usec),
    FIELD_DATE(struct gpu_stay, "until", until_wall_usec),
    {0},
};

const struct field gpu_stays_fields[] = {
    FIELD_LIST(struct gpu_stays, "stays", items, count, gpu_stay_fields),
    {0},
};

/* The unique id decides where both have one, since a serial number may be that of two dies, and is
 * missing after a boot in which the driver could not read the board's EEPROM. */
bool identity_equal(const struct gpu_identity *a, const struct gpu_identity *b) {
    if (a->unique_id && b->unique_id)
        return a->unique_id == b->unique_id;
    return *a->serial && streq(a->serial, b->serial);
}

char *identity_describe(const struct gpu_identity *identity) {
    struct text text = {0};

    if (*identity->serial)
        text_addf(&text, "serial number %s", identity->serial);
    if (identity->unique_id)
        text_join(&text, ", ", "unique id %016" PRIx64, identity->unique_id);
    if (!identity_is_known(identity))
        text_addf(&text, "no serial number or unique id of its own");
    return text_take(&text);
}

const struct gpu_stay *stays_find(const struct gpu_stays *stays, const char *address,
                                  uint64_t wall_usec) {
    FOR_EACH(stay, stays->items, stays->count)
        if (streq(stay->address, address) && stay_covers(stay, wall_usec))
            return stay;
    return NULL;
}

const struct gpu_stay *stays_last_of_part(const struct gpu_stays *stays,
                                          const struct gpu_stay *stay) {
    for (size_t i = stays->count; i-- > 0;)
        if (identity_equal(&stays->items[i].identity, &stay->identity))
            return &stays->items[i];
    return stay;
}

const struct gpu_stay *stays_last_at(const struct gpu_stays *stays, const char *address) {
    for (size_t i = stays->count; i-- > 0;)
        if (streq(stays->items[i].address, address))
            return &stays->items[i];
    return NULL;
}
