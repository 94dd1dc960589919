/* Private to the sampler: the memory that a batch shares with its child, and the child's side. */
#pragma once

#include <stdatomic.h>

#include "node/sampling/slot.h"

/* Each probe's facts follow. The parent trusts only `done`, `result` and `reading`. */
struct board {
    _Atomic uint32_t has_orders; /* a futex */
    size_t count;
    atomic_size_t next; /* the child claims entries by raising it; the parent revokes the rest */
    struct entry {
        const struct slot *slot; /* at the same address in the child's copy of the heap */
        size_t offset;
        bool is_thorough;
        atomic_bool done;
        int result;
        char reading[READING_SIZE];
    } entries[];
};

/* In the parent, once the entries are filled in. */
void board_post(struct board *board, size_t count);
/* In the child: waits for that, becomes the entries' user, and runs their probes. */
int board_serve(struct board *board, struct sampler *sampler);
