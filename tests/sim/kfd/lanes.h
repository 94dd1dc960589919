/* What gpu-test/kernel/kernel.c needs, on the CPU. Its lanes run one after another, so a group that
 * computes runs twice: first to fill in what they share, and then to read it. */
#pragma once

typedef unsigned int u32x4 __attribute__((vector_size(16)));
typedef float f32x4 __attribute__((vector_size(16)));

#define KERNEL static
#define GLOBAL
#define SHARED __thread
#define LANE current_lane
#define GROUP current_group

static __thread unsigned current_lane, current_group;

static inline void barrier(void) {
}

static inline f32x4 multiply(f32x4 a, f32x4 b) {
    static __thread f32x4 all_a[64], all_b[64];
    unsigned lane = current_lane % 64;
    f32x4 product = {0};

    all_a[lane] = a;
    all_b[lane] = b;
    for (unsigned row = 0; row < 4; row++)
        for (unsigned part = 0; part < 4; part++) {
            f32x4 terms = all_a[part * 16 + lane / 16 * 4 + row] * all_b[part * 16 + lane % 16];

            product[row] += terms[0] + terms[1] + terms[2] + terms[3];
        }
    return product;
}
