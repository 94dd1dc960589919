/* The only code of ours that runs on a GPU. It has no stack, no atomics and no loop that waits on
 * memory, so its length depends on its arguments alone.
 *
 * No test here executes its machine code. Before you change that, read docs/testing.md. */
#include "work.h"

static SHARED u32 exchange[GROUP_SIZE];

KERNEL void rh_test(u64 answers, u64 buffer, u32 operation, u32 seed, u32 n_rounds, u32 n_items) {
    u32 lane = LANE, item = GROUP * GROUP_SIZE + lane, answer = 0;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    GLOBAL u32x4 *cells = (GLOBAL u32x4 *)buffer;

    if (operation == OP_COMPUTE) {
        f32x4 a, b;

        for (u32 k = 0; k < 4; k++) {
            a[k] = (float)left(seed, lane % 16, lane % 64 / 16 * 4 + k);
            b[k] = (float)right(seed, lane % 64 / 16 * 4 + k, lane % 16);
        }
        f32x4 product = multiply(a, b);
        exchange[lane] = chain(seed, lane, n_rounds);
        barrier();
        answer = exchange[GROUP_SIZE - 1 - lane];
        for (u32 row = 0; row < 4; row++)
            answer = mix(answer) + (u32)product[row];
    } else {
        KEEP_LOOP
        for (u32 i = 0, cell = item; i < n_rounds; i++, cell += n_items) {
            u32x4 wanted = {pattern(seed, cell, 0), pattern(seed, cell, 1), pattern(seed, cell, 2),
                            pattern(seed, cell, 3)};

            if (operation == OP_FILL) {
                cells[cell] = wanted;
            } else {
                u32x4 flipped = cells[cell] ^ wanted;

                answer |= flipped[0] | flipped[1] | flipped[2] | flipped[3];
            }
        }
    }
    /* Never a constant, so that a work item which did not run cannot look right. */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    ((GLOBAL u32 *)answers)[item] = answer ^ mix(item + seed);
}
