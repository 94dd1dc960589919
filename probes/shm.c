/* The files that have appeared in shared memory. */
#include "probes/probe.h"
#include "probes/sysfs.h"

static int observe(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    _cleanup_closedir_ DIR *folder = NULL;
    struct shm_facts *shm = facts;
    int r = sysfs_open_directory(&folder, SHM_PATH);

    if (r < 0 || runner->n_spans == 0)
        return r == -ENOENT ? 0 : r;
    for (const struct dirent *entry; shm->count < SHM_FILES_MAX && (entry = readdir(folder));) {
        struct statx status;

        if (statx(dirfd(folder), entry->d_name, AT_SYMLINK_NOFOLLOW,
                  STATX_BASIC_STATS | STATX_BTIME, &status) < 0 ||
            !S_ISREG(status.stx_mode))
            continue;

        /* tmpfs has a birth time since Linux 5.18. Before, the oldest time is the nearest to it. */
        uint64_t born_usec = status.stx_mask & STATX_BTIME
                                 ? statx_usec(status.stx_btime)
                                 : MIN(statx_usec(status.stx_atime), statx_usec(status.stx_mtime));
        if (born_usec < runner->spans[runner->n_spans - 1].start_wall_usec)
            continue;

        struct shm_file *file = &shm->files[shm->count++];
        COPY_STRING(file->name, entry->d_name);
        file->uid = status.stx_uid;
        file->inode = status.stx_ino;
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
    .observe = observe,
    .used_size = used_size,
};
