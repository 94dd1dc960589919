#include "probes/host/disk.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>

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
        /* The path is a link to a disk that is not mounted, so no job could make its workspace. */
        if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return -ENOLINK;
        replace_string(&path, path_dirname(path));
    }
}

/* Tests a filesystem without writing. A listing may come from the cache, but ext4 and XFS refuse to
 * look for an attribute once they have shut down. */
static int try_reading(int folder_fd) {
    _cleanup_close_ int fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return file_note_shortage(negative_errno());
    if (fgetxattr(fd, "user.runner-health", NULL, 0) < 0 && errno == EIO)
        return -EIO;

    _cleanup_closedir_ DIR *folder = must(fdopendir(TAKE_FD(fd)));
    errno = 0;
    return !readdir(folder) && errno ? negative_errno() : 0;
}

/* Where jobs need not write themselves, a refusal says nothing about the disk. */
static int unless_refused(int error) {
    return error == -EACCES || error == -EPERM ? 0 : error;
}

/* Writes a nameless file, which leaves nothing behind even if we are killed, and meets quotas as a
 * job would. NFS and most of FUSE have no such files. */
static int try_writing(int folder_fd) {
    _cleanup_close_ int fd = openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd >= 0)
        return file_write_all(fd, "", 1);
    if (errno != EOPNOTSUPP)
        return file_note_shortage(negative_errno());
    if (faccessat(folder_fd, ".", W_OK | X_OK, 0) < 0)
        return negative_errno();
    return unless_refused(try_reading(folder_fd));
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

static int observe_disk(const struct subject *subject, void *facts) {
    _cleanup_close_ int fd = place_open(subject->place);
    struct disk_facts *disk = facts;
    struct statvfs status;

    if (fd < 0 || fstatvfs(fd, &status) < 0) {
        disk->error = fd < 0 ? fd : negative_errno();
        return 0;
    }
    *disk = disk_measure(&status);
    /* A hardened runner unit sees much as read-only that the engine can write. */
    if (subject->place->engines || !subject->place->limits.writable)
        return 0;
    if (status.f_flag & ST_RDONLY)
        disk->write_error = -EROFS;
    else if (subject->place->written)
        disk->write_error = try_writing(fd);
    else if (!subject->place->is_proved_by_root)
        disk->write_error = unless_refused(try_reading(fd));
    return 0;
}

const struct probe probe_disk = {
    .name = "disk",
    .per = PER_PLACE,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe_disk,
};

/* Before Linux 5.8 only a change of device shows a mount point, which misses a bind mount within
 * one filesystem. */
static bool is_mount_point(int fd) {
    struct stat own, parent;
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, 0, &status) >= 0 &&
        (status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
        return status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return fstat(fd, &own) >= 0 && fstatat(fd, "..", &parent, 0) >= 0 &&
           own.st_dev != parent.st_dev;
}

static int observe_from_host(const struct subject *subject, void *facts) {
    const struct place *place = subject->place;
    struct host_disk_facts *disk = facts;

    if (!place->is_proved_by_root && place->limits.writable)
        return 0;
    if (subject->runner && runner_has_own_view(subject->runner))
        return 0;

    _cleanup_close_ int fd = place_open(place);
    /* probe_disk says why a path cannot be reached. */
    if (fd < 0) {
        disk->is_unmounted = fd == -ENOENT;
        return 0;
    }
    disk->io_error = unless_refused(try_reading(fd));
    disk->is_mount_point = is_mount_point(fd);
    disk->is_unmounted = !disk->is_mount_point && disk->io_error == 0;
    if (disk->io_error == 0 && place->limits.writable)
        disk->io_error = unless_refused(try_writing(fd));
    return 0;
}

const struct probe probe_host_disk = {
    .name = "host-disk",
    .per = PER_PLACE,
    .after = PROBE_BIT(runner_files),
    .observe = observe_from_host,
};

/* Lists what the runner's user has made in shared memory since its oldest known job began. */
static int observe_shm(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    _cleanup_closedir_ DIR *folder = NULL;
    struct shm_facts *shm = facts;
    int r = sysfs_open_directory(&folder, SHM_PATH);

    if (r < 0 || runner->n_jobs == 0 || runner_has_own_view(runner))
        return r == -ENOENT ? 0 : r;
    for (const struct dirent *entry; shm->count < SHM_FILES_MAX && (entry = readdir(folder));) {
        struct statx status;

        if (streq(entry->d_name, ".") || streq(entry->d_name, "..") ||
            file_look(dirfd(folder), entry->d_name, &status) < 0 ||
            !(S_ISREG(status.stx_mode) || S_ISDIR(status.stx_mode)) ||
            status.stx_uid != runner->credentials.uid)
            continue;
        uint64_t born_usec = statx_guess_birth_usec(&status);

        if (born_usec < runner->jobs[runner->n_jobs - 1].start_wall_usec)
            continue;

        struct shm_file *file = &shm->files[shm->count++];
        COPY_STRING(file->name, entry->d_name);
        file->is_folder = S_ISDIR(status.stx_mode);
        file->bytes = status.stx_blocks * 512;
        file->born_wall_usec = born_usec;
    }
    return 0;
}

DEFINE_USED_SIZE(shm_facts, files, count)

const struct probe probe_shm = {
    .name = "shm",
    .per = PER_RUNNER,
    .rounds = 60,
    .observe = observe_shm,
    .used_size = shm_facts_size,
};
