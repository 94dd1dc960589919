/* Space, inodes and writing, on the filesystem under one path. */
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "probes/disk.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

int place_open(const struct place *place) {
    _cleanup_free_ char *path = xstrdup(place->path);

    if (place->below_sysroot)
        return sysfs_open(O_PATH | O_DIRECTORY, "%s", path);
    probe_note("%s", path);
    for (;;) {
        int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0)
            return fd;
        if (errno != ENOENT || !place->made_later || streq(path, "/"))
            return file_note_shortage(negative_errno());
        /* A link to a disk that is not mounted: no job could make its workspace. */
        if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return -ENOLINK;
        replace_string(&path, path_dirname(path));
    }
}

/* A nameless file leaves nothing behind, even if we are killed, and meets quotas as a job would. */
static int try_writing(int folder_fd) {
    _cleanup_close_ int fd = openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd >= 0)
        return file_write_all(fd, "", 1);
    if (errno != EOPNOTSUPP)
        return file_note_shortage(negative_errno());
    return faccessat(folder_fd, ".", W_OK | X_OK, 0) < 0 ? negative_errno() : 0;
}

/* A hardened runner unit sees much as read-only that the engine can write. */
static bool filesystem_is_read_only(int fd) {
    _cleanup_text_ struct text mounts = {0};
    struct stat status;
    char device[32];

    if (fstat(fd, &status) < 0 || file_read("/proc/self/mountinfo", 16 * MIB, &mounts, NULL) < 0)
        return false;
    PRINT_STRING(device, " %u:%u ", major(status.st_dev), minor(status.st_dev));
    for (char *rest = mounts.data, *line; (line = strsep(&rest, "\n"));)
        if (strstr(line, device))
            return after_prefix(strrchr(line, ' '), " ro");
    return false;
}

static struct disk_facts disk_measure(const struct statvfs *status) {
    uint64_t free_bytes = status->f_bavail * status->f_frsize;

    /* Blocks reserved for root are left out of both, as df does for its percentage. */
    return (struct disk_facts){
        .total_bytes = (status->f_blocks - status->f_bfree) * status->f_frsize + free_bytes,
        .free_bytes = free_bytes,
        .total_inodes = status->f_files,
        .free_inodes = status->f_favail};
}

int place_measure(const struct place *place, struct disk_facts *ret) {
    _cleanup_close_ int fd = place_open(place);
    struct statvfs status;

    if (fd < 0 || fstatvfs(fd, &status) < 0)
        return fd < 0 ? fd : negative_errno();
    *ret = disk_measure(&status);
    return 0;
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_close_ int fd = place_open(subject->place);
    struct disk_facts *disk = facts;
    struct statvfs status;

    if (fd < 0 || fstatvfs(fd, &status) < 0) {
        disk->error = fd < 0 ? fd : negative_errno();
        return 0;
    }
    *disk = disk_measure(&status);
    if (status.f_flag & ST_RDONLY)
        disk->write_error = subject->place->engines && !filesystem_is_read_only(fd) ? 0 : -EROFS;
    else if (subject->place->written)
        disk->write_error = try_writing(fd);
    return 0;
}

const struct probe probe_disk = {
    .name = "disk",
    .per = PER_PLACE,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
};
