/* The state and the rate of a port. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct subject subject = subject_of_node(fuzz_gpu().world);

    fuzz_write("sys/class/infiniband/mlx5_0/ports/1/state", data, size);
    fuzz_write("sys/class/infiniband/mlx5_0/ports/1/rate", data, size);
    free(fuzz_probe(PROBE_rdma, &subject));
    return 0;
}
