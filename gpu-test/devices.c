/* This file defines open() and ioctl(), which libc's headers would redefine under the macros below.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include "gpu-test/devices.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "gpu-test/answer.h"
#include "gpu-test/kfd.h"

#define RENDER_PREFIX "/dev/dri/renderD"

static const struct test_request *confining;
static _Atomic uint32_t reset_event = UINT32_MAX;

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

/* A hidden GPU's render node gives ENOENT, so that ROCr goes on without it. With EACCES it would
 * give up. */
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

static bool has_id(const struct test_target *targets, size_t count, uint32_t gpu_id) {
    FOR_EACH(target, targets, count)
        if (target->gpu_id == gpu_id)
            return true;
    return false;
}

static bool is_ours(uint32_t gpu_id) {
    return has_id(confining->partitions, confining->n_partitions, gpu_id) ||
           has_id(confining->peers, confining->n_peers, gpu_id);
}

/* ROCr sets a memory policy on each GPU of this list, and KFD refuses that for one whose render
 * node was not opened. */
static void drop_other_gpus(struct kfd_apertures *apertures) {
    uint32_t n_kept = 0;

    /* Without room for the list, the caller only asks how long it is. */
    if (!apertures->items)
        return;
    FOR_EACH(aperture, apertures->items, apertures->count)
        if (is_ours(aperture->gpu_id))
            apertures->items[n_kept++] = *aperture;
    apertures->count = n_kept;
}

/* The reset of any GPU stops our queues until it is over. ROCr drops the news of a GPU that it does
 * not know, so ours would seem to hang. */
static void notice_other_resets(const struct kfd_wait *wait) {
    FOR_EACH(event, wait->events, wait->count)
        if (event->id == reset_event && event->gpu_id != 0 && !is_ours(event->gpu_id))
            conclude(TEST_NOT_TESTED, "another GPU was reset meanwhile");
}

int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    int result = ((__typeof__(&ioctl))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
    if (result < 0 || !confining)
        return result;

    const struct kfd_new_event *event = argument;
    /* The kernel ignores the upper half of the request, which some callers fill with the sign. */
    request &= UINT32_MAX;
    if (request == KFD_GET_APERTURES)
        drop_other_gpus(argument);
    else if (request == KFD_CREATE_EVENT && event->type == KFD_EVENT_HW_EXCEPTION)
        reset_event = event->id;
    else if (request == KFD_WAIT_EVENTS)
        notice_other_resets(argument);
    return result;
}

static void require_access(const char *path) {
    if (access(path, R_OK | W_OK) < 0)
        conclude(TEST_NOT_TESTED, "uid %u may not open %s: %s", geteuid(), path, strerror(errno));
}

void devices_confine(const struct test_request *request) {
    char path[32];

    confining = request;
    /* With XNACK on, KFD maps shared memory on the hidden GPUs too. On an APU it then follows a
     * NULL pointer, in svm_range_reserve_bos(). */
    if (setenv("HSA_XNACK", "0", 1) < 0)
        conclude(TEST_NOT_TESTED, "XNACK cannot be turned off: %s", strerror(errno));
    require_access("/dev/kfd");
    FOR_EACH(target, request->partitions, request->n_partitions) {
        PRINT_STRING(path, RENDER_PREFIX "%u", target->render_minor);
        require_access(path);
    }
}
