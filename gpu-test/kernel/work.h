/* What the host and the GPU's kernel agree on. All numbers are small and whole, so that no mode of
 * rounding can matter. */
#pragma once

#ifdef __clang__
#define KEEP_LOOP _Pragma("clang loop unroll(disable)")
#else
#define KEEP_LOOP
#endif

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL_SYMBOL "rh_test.kd"
#define GROUP_SIZE 256
#define CELL_BYTES 16

enum operation {
    OP_COMPUTE,
    OP_FILL,
    OP_CHECK
};

/* The kernel's arguments. */
struct work {
    u64 answers; /* in the host's memory: a word for each work item */
    u64 buffer;  /* of n_items x n_rounds cells */
    u32 operation, seed, n_rounds, n_items;
};

static inline u32 mix(u32 x) {
    x = (x ^ x >> 16) * 0x9e3779b1U;
    return x ^ x >> 13;
}

static inline u32 pattern(u32 seed, u32 cell, u32 word) {
    return mix(cell * 4 + word) ^ seed;
}

/* Integer, FP32 and FP64 steps, each of which feeds the next. */
static inline u32 chain(u32 seed, u32 lane, u32 n_rounds) {
    u32 x = seed + lane;

    KEEP_LOOP
    for (u32 i = 0; i < n_rounds; i++) {
        float narrow = __builtin_fmaf((float)(x & 1023), (float)(x >> 22), 7.0F);
        double wide = __builtin_fma((double)(x & 0xffff), (double)(x >> 17), 3.0);

        x = mix(x + i) + (u32)narrow + (u32)wide;
    }
    return x;
}

/* The elements of the two 16 x 16 matrices that are multiplied. */
static inline u32 left(u32 seed, u32 row, u32 k) {
    return mix(seed + row * 16 + k) & 15;
}

static inline u32 right(u32 seed, u32 k, u32 column) {
    return mix(~seed + k * 16 + column) & 15;
}
