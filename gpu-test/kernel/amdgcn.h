/* What kernel.c needs of the GPU, in clang's words. */
#pragma once

typedef unsigned int u32x4 __attribute__((ext_vector_type(4)));
typedef float f32x4 __attribute__((ext_vector_type(4)));
typedef _Float16 f16x4 __attribute__((ext_vector_type(4)));

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected")))
#define GLOBAL __attribute__((address_space(1)))
#define SHARED __attribute__((address_space(3), loader_uninitialized))
#define LANE __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()

static inline void barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* Lane L gives row or column L mod 16, for the four k from 4 x (L div 16). It gets the four rows
 * from 4 x (L div 16), of column L mod 16. */
static inline f32x4 multiply(f32x4 a, f32x4 b) {
    return __builtin_amdgcn_mfma_f32_16x16x16f16(
        __builtin_convertvector(a, f16x4), __builtin_convertvector(b, f16x4), (f32x4)0, 0, 0, 0);
}
