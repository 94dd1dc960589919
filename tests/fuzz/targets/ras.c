/* Error counts and retired pages, up to their finding. */
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_write(FUZZ_GPU_FOLDER "/ras/umc_err_count", data, size);
    fuzz_write(FUZZ_GPU_FOLDER "/ras/gpu_vram_bad_pages", data, size);
    fuzz_judge(PROBE_gpu_ras, CHECK_gpu_ras);
    return 0;
}
