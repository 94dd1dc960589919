/* We define open(), which these would redefine. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include "gpu-test/devices.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

#include "common/text.h"
#include "gpu-test/answer.h"

#define RENDER_PREFIX "/dev/dri/renderD"

static const struct test_order *confining;

static bool has_minor(const struct test_target *targets, size_t count, uint64_t minor) {
    FOR_EACH(target, targets, count)
        if (target->render_minor == minor)
            return true;
    return false;
}

static bool is_hidden(const char *path) {
    const char *number = after_prefix(path, RENDER_PREFIX);
    uint64_t minor;

    return confining && number && parse_u64(number, 10, &minor) >= 0 &&
           !has_minor(confining->partitions, confining->n_partitions, minor) &&
           !has_minor(confining->peers, confining->n_peers, minor);
}

/* With ENOENT, ROCr goes on without that GPU. With EACCES it would give up. */
int open(const char *path, int flags, ...) {
    va_list arguments;

    if (is_hidden(path)) {
        errno = ENOENT;
        return -1;
    }
    va_start(arguments, flags);
    mode_t mode =
        (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return ((__typeof__(&open))dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

static void require_access(const char *path) {
    if (access(path, R_OK | W_OK) < 0)
        conclude(TEST_NOT_TESTED, "uid %u may not open %s: %s", geteuid(), path, strerror(errno));
}

void devices_confine(const struct test_order *order) {
    char path[32];

    confining = order;
    require_access("/dev/kfd");
    FOR_EACH(target, order->partitions, order->n_partitions) {
        PRINT_STRING(path, RENDER_PREFIX "%u", target->render_minor);
        require_access(path);
    }
}
