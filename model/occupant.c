#include "model/occupant.h"

#include "common/alloc.h"
#include "common/text.h"

enum occupant occupants_find(const struct occupants *occupants, const char *address) {
    FOR_EACH(item, occupants->items, occupants->count)
        if (streq(item->address, address))
            return item->occupant;
    return OCCUPANT_NONE;
}

void occupants_add(struct occupants *occupants, const char *address, enum occupant occupant) {
    struct occupancy *item = ARRAY_APPEND(occupants->items, occupants->count);

    COPY_STRING(item->address, address);
    item->occupant = occupant;
}

void occupants_remove(struct occupants *occupants, const char *address) {
    for (size_t i = occupants->count; i-- > 0;)
        if (streq(occupants->items[i].address, address))
            ARRAY_REMOVE(occupants->items, occupants->count, i);
    if (occupants->count == 0)
        free(TAKE_PTR(occupants->items));
}
