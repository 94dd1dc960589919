/* The built-in test's kernel, compiled for the CPU. The model of the GPU loads it too. */
#include "tests/sim/kfd/lanes.h"

/* NOLINTNEXTLINE(bugprone-suspicious-include): the very source that the GPU's code is made from. */
#include "gpu-test/kernel/kernel.c"
#include "tests/sim/kfd/kfd.h"

void lanes_run(const struct work *work, uint32_t n_groups) {
    for (current_group = 0; current_group < n_groups; current_group++)
        for (int pass = work->operation == OP_COMPUTE && current_group == 0 ? 0 : 1; pass < 2;
             pass++)
            for (current_lane = 0; current_lane < GROUP_SIZE; current_lane++)
                rh_test(work->answers, work->buffer, work->operation, work->seed, work->n_rounds,
                        work->n_items);
}
