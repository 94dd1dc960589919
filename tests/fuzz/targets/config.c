/* A whole config file. */
#include <assert.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    _cleanup_free_ char *path = xasprintf("%s/conf", fuzz_folder()), *error = NULL;
    _cleanup_(config_freep) struct config *config = NULL;

    fuzz_write("conf", data, size);
    int r = config_load(path, &config, &error);
    assert(r < 0 ? after_prefix(error, path) != NULL : config != NULL);
    return 0;
}
