#include "daemon/cleanup/remedies/litter.h"

#include <signal.h>

#define DEPTH_MAX 256

/* The kernel grants a lease only if no other descriptor or mapping exists, in any namespace.
 * Returns the descriptor that holds it. */
static int lease(int folder_fd, const char *name, const struct statx *status) {
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat opened;

    if (fd < 0 || fstat(fd, &opened) < 0 || opened.st_ino != status->stx_ino ||
        fcntl(fd, F_SETLEASE, F_WRLCK) < 0)
        return -EBUSY;
    return TAKE_FD(fd);
}

static void take(const struct litter_walk *walk, int folder_fd, const char *name,
                 const struct statx *status, const char *top) {
    bool is_file = S_ISREG(status->stx_mode), is_folder = S_ISDIR(status->stx_mode);

    /* A socket or a pipe may be in use, with no way to tell, and takes no room. */
    if (!(is_file || is_folder || S_ISLNK(status->stx_mode)) ||
        !walk->may_go(status, walk->userdata))
        return;
    _cleanup_close_ int lease_fd = is_file ? lease(folder_fd, name, status) : -1;

    if ((is_file && lease_fd < 0) || !walk->on_found(status, top, walk->userdata) ||
        unlinkat(folder_fd, name, is_folder ? AT_REMOVEDIR : 0) < 0)
        return;
    if (walk->on_removed)
        walk->on_removed(status, top, walk->userdata);
}

/* The recursion ends at DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */
static void walk_folder(const struct litter_walk *walk, int above_fd, const char *own_name,
                        const char *top, unsigned depth) {
    int fd = openat(above_fd, own_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    _cleanup_closedir_ DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    struct statx status;

    /* What was looked at by name may have been swapped since. */
    if (!folder || depth > DEPTH_MAX || file_look(fd, "", &status) < 0 ||
        (depth > 0 && (statx_is_mount(&status) || kept_paths_have(walk->kept, &status))))
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;

        if (streq(name, ".") || streq(name, "..") || file_look(fd, name, &status) < 0 ||
            statx_is_mount(&status) || kept_paths_have(walk->kept, &status))
            continue;
        if (S_ISDIR(status.stx_mode))
            walk_folder(walk, fd, name, top ?: name, depth + 1);
        if (top || !streq_ptr(name, walk->lasting_folder))
            take(walk, fd, name, &status, top ?: name);
    }
}

/* NOLINTEND(misc-no-recursion) */

void litter_walk(const struct litter_walk *walk, int folder_fd) {
    struct statx status;

    /* It is sent when someone opens a leased file. */
    signal(SIGIO, SIG_IGN);
    /* Before Linux 5.8, mounts cannot be told. */
    if (file_look(folder_fd, "", &status) >= 0 &&
        (status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
        walk_folder(walk, folder_fd, ".", NULL, 0);
}
