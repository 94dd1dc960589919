/* A set of runners or of logical GPUs, by index. Its size is fixed, so it is copied by
 * assignment. */
#pragma once

#include "common/macro.h"

#define BITSET_SIZE 256

struct bitset {
    uint64_t words[BITSET_SIZE / 64];
};

static inline void bitset_add(struct bitset *set, size_t index) {
    set->words[index / 64] |= BIT(index % 64);
}

static inline bool bitset_has(const struct bitset *set, size_t index) {
    return set->words[index / 64] & BIT(index % 64);
}

/* Returns the first member at or after `index`, or BITSET_SIZE. */
static inline size_t bitset_next(const struct bitset *set, size_t index) {
    for (; index < BITSET_SIZE; index = (index / 64 + 1) * 64) {
        uint64_t rest = set->words[index / 64] >> (index % 64);
        if (rest)
            return index + (size_t)__builtin_ctzll(rest);
    }
    return BITSET_SIZE;
}

#define FOR_EACH_BIT(index, set)                                    \
    for (size_t index = bitset_next(set, 0); (index) < BITSET_SIZE; \
         (index) = bitset_next(set, (index) + 1))
