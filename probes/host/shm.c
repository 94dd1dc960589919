/* The files that have appeared in shared memory. */
#include "probes/probe.h"
#include "probes/sysfs.h"

static int observe(const struct subject *subject, void *facts) {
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
    .observe = observe,
    .used_size = used_size,
};
