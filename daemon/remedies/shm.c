/* Removes the files that a finished job made in /dev/shm, if nothing has them open or mapped. */
#include <signal.h>

#include "daemon/remedies/remedy.h"
#include "probes/sysfs.h"

static void plan(const struct patient *patient, struct targets *targets) {
    const struct shm_facts *shm = facts_shm(&patient->subject);

    for (size_t i = 0; shm && i < shm->count; i++) {
        const struct shm_file *file = &shm->files[i];
        struct claim claim = claim_shm_file(&patient->subject, file);
        struct target *target =
            claim.kind == CLAIM_FINISHED
                ? targets_add(targets, claim, file->name, SHM_PATH "/%.120s (%s)", file->name,
                              BYTES(file->bytes))
                : NULL;
        if (target)
            target->number = file->inode;
    }
}

static int remove_if_unused(int folder_fd, const struct target *target) {
    _cleanup_close_ int fd =
        openat(folder_fd, target->id, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return negative_errno();
    if (status.st_ino != target->number)
        return -ENOENT;
    /* The kernel grants this only if no other descriptor or mapping exists, in any namespace. */
    if (fcntl(fd, F_SETLEASE, F_WRLCK) < 0 || unlinkat(folder_fd, target->id, 0) < 0)
        return negative_errno();
    return 0;
}

static int apply(const struct patient *patient, const struct targets *targets, struct work *work) {
    int r = sysfs_set_root(patient->subject.world->sysroot);
    _cleanup_close_ int folder_fd = r < 0 ? r : sysfs_open(O_PATH | O_DIRECTORY, SHM_PATH);

    if (folder_fd < 0)
        return folder_fd;
    /* It is sent when someone opens a leased file. */
    signal(SIGIO, SIG_IGN);
    for (size_t i = 0; i < targets->count; i++) {
        r = remove_if_unused(folder_fd, &targets->items[i]);
        if (r == 0)
            outcome_set(&work->outcomes[i], OUTCOME_CLEANED, "removed");
        else if (r == -ENOENT || r == -ELOOP)
            work->outcomes[i].kind = OUTCOME_NEEDLESS;
        else if (r != -EAGAIN)
            outcome_set(&work->outcomes[i], OUTCOME_FAILED, "%s", error_text(r));
    }
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.shm != SHM_NONE;
}

const struct remedy remedy_shm = {
    .name = "shm",
    .stage = STAGE_TIDY,
    .needs = PROBE_BIT(shm),
    .timeout_usec = USEC_PER_MINUTE,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
