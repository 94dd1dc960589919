/* A setting's value. The first byte picks the setting. */
#include <assert.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct settings settings;
    _cleanup_free_ char *error = NULL;

    if (size == 0)
        return 0;
    _cleanup_free_ char *value = xstrndup((const char *)data + 1, size - 1);
    int r = setting_assign(&setting_table[*data % setting_count], value, &settings, &error);
    assert((r < 0) == (error != NULL));
    return 0;
}
