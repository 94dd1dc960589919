#include "probes/recording.h"

#include <sys/uio.h>

#include "common/file.h"

static int recording_fd = -1;

int recording_open(const char *path) {
    recording_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return recording_fd < 0 ? negative_errno() : 0;
}

bool recording_is_on(void) {
    return recording_fd >= 0;
}

void recording_add(struct record record, const char *path, const void *content) {
    if (!recording_is_on())
        return;
    record.path_size = (uint32_t)strlen(path) + 1;

    /* Several children append at once, so a record takes a single write. A short write shows as a
     * torn record. */
    const struct iovec parts[] = {{&record, sizeof(record)},
                                  {(char *)path, record.path_size},
                                  {(void *)content, record.size}};
    if (writev(recording_fd, parts, ELEMENTSOF(parts)) < 0)
        abort();
}

void recording_add_text(const char *path, const char *format, ...) {
    _cleanup_free_ char *text = XFORMAT(format);
    recording_add((struct record){RECORD_FILE, .size = (uint32_t)strlen(text)}, path, text);
}
