#include "hook/published.h"

#include "common/file.h"
#include "common/product.h"
#include "common/quantity.h"

#define PUBLIC_MAX_BYTES (16 * MIB)

static json_t *read_one(const char *path) {
    _cleanup_text_ struct text content = {0};

    return file_read(path, PUBLIC_MAX_BYTES, &content, NULL) < 0
               ? NULL
               : json_loadb(content.data, content.length, 0, NULL);
}

json_t *published_read(const char *socket_path) {
    _cleanup_free_ char *path = xasprintf("%s" PUBLIC_SUFFIX, socket_path);
    json_t *public = read_one(path);

    return public || !streq(socket_path, DEFAULT_SOCKET_PATH)
               ? public
               : read_one(DEFAULT_STATE_DIR "/" PUBLIC_FILE);
}
