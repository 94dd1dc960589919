/* Which part a GPU is, and where each part has been.
 *
 * All else knows a GPU by its PCI address, which names only a slot. The list of stays ties the two
 * together, so a record that has an address and a time needs nothing more to be of one part. */
#pragma once

#include "common/fields.h"
#include "config/gpu-list.h"

#define GPU_SERIAL_SIZE 32
#define GPU_STAYS_MAX 256

/* All partitions of a GPU have its identity. A virtual function and an MI300A have no serial
 * number, and some Radeons and virtual functions have neither member. */
struct gpu_identity {
    char serial[GPU_SERIAL_SIZE]; /* the board's, which both dies of an MI250 share; or empty */
    uint64_t unique_id;           /* the die's; or 0 */
};

/* The time that one part has spent at one address. */
struct gpu_stay {
    struct gpu_identity identity;
    char address[PCI_ADDRESS_SIZE];
    uint64_t since_wall_usec; /* 0 for the first part that was seen there */
    uint64_t until_wall_usec; /* 0 until another part takes its place, or it is seen elsewhere */
};

struct gpu_stays {
    struct gpu_stay *items; /* oldest first */
    size_t count;
};

extern const struct field gpu_identity_fields[], gpu_stay_fields[], gpu_stays_fields[];

static inline bool identity_is_known(const struct gpu_identity *identity) {
    return *identity->serial || identity->unique_id;
}

static inline bool stay_covers(const struct gpu_stay *stay, uint64_t wall_usec) {
    return wall_usec >= stay->since_wall_usec &&
           (!stay->until_wall_usec || wall_usec < stay->until_wall_usec);
}

/* Whether both are of the same part. An unknown identity equals none. */
bool identity_equal(const struct gpu_identity *a, const struct gpu_identity *b);
/* Returns a phrase such as "serial number 692251001124, unique id e3aa140f9a5f9e31". */
char *identity_describe(const struct gpu_identity *identity);

/* Returns the stay of the part that was at the address at that time, or NULL if that is not known.
 */
const struct gpu_stay *stays_find(const struct gpu_stays *stays, const char *address,
                                  uint64_t wall_usec);

/* Returns the last stay of the part that `stay` is of, which says where that part is now. */
const struct gpu_stay *stays_last_of_part(const struct gpu_stays *stays,
                                          const struct gpu_stay *stay);
/* Returns the last stay at the address, even if its part has left, or NULL. */
const struct gpu_stay *stays_last_at(const struct gpu_stays *stays, const char *address);

/* Returns the stay of the part that was last seen at the address and has not left, or NULL. */
static inline const struct gpu_stay *stays_current(const struct gpu_stays *stays,
                                                   const char *address) {
    return stays_find(stays, address, UINT64_MAX);
}
