/* gpu_metrics, up to its finding. */
#include "probes/gpu/metrics.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* Also from the input itself, where a read past its end shows. */
    metrics_decode(data, size, &(struct metrics){0});
    fuzz_write(FUZZ_GPU_FOLDER "/gpu_metrics", data, size);
    fuzz_judge(PROBE_gpu_sensors, CHECK_gpu_sensors);
    return 0;
}
