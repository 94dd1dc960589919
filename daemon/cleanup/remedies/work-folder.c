#include "daemon/cleanup/remedies/work-folder.h"

#include "common/file.h"
#include "node/node.h"

#define MAPPING_FOLDER "_PipelineMapping"

/* Opens `path` below a folder. A link or ".." could lead out of that folder, and gives -EXDEV. */
static int open_below(int start_fd, const char *path) {
    _cleanup_free_ char *copy = xstrdup(path);
    _cleanup_close_ int fd = -1;

    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (!*name || streq(name, "."))
            continue;
        if (streq(name, ".."))
            return -EXDEV;

        _cleanup_close_ int above_fd = TAKE_FD(fd);
        fd = openat(above_fd < 0 ? start_fd : above_fd, name,
                    O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
            return errno == ENOTDIR || errno == ELOOP ? -EXDEV : negative_errno();
    }
    return fd < 0 ? -EXDEV : TAKE_FD(fd);
}

static int describe(int fd, struct statx *ret) {
    return statx(fd, "", AT_EMPTY_PATH, STATX_UID | STATX_MNT_ID, ret) < 0 ? negative_errno() : 0;
}

/* Whether the workspace contains another runner's folder, or lies in one. Working there would give
 * away or remove that runner's files. */
static bool holds_other_runner(const struct subject *subject) {
    _cleanup_free_ char *spelled = runner_workspace(subject), *real = realpath(spelled, NULL);

    if (!real)
        return false;
    FOR_EACH(runner, subject->world->runners, subject->world->n_runners) {
        _cleanup_free_ char *other = (*runner)->section && runner_has_host_folder(*runner)
                                         ? realpath((*runner)->directory, NULL)
                                         : NULL;

        if (other && *runner != subject->runner &&
            (path_is_within(other, real) ||
             (path_is_within(real, other) && !path_is_within(subject->runner->directory, other))))
            return true;
    }
    return false;
}

int work_folder_open(const struct subject *subject) {
    const struct account_facts *account = facts_account(subject);
    const char *listed = subject->settings->runner.workspace;
    _cleanup_free_ char *work = runner_workspace(subject);
    _cleanup_close_ int top_fd =
        open(*listed ? "/" : subject->runner->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    uid_t uid = subject->runner->credentials.uid;
    struct statx top, workspace;

    if (!runner_has_host_folder(subject->runner))
        return -ENOENT;
    if (top_fd < 0)
        return negative_errno();
    if (holds_other_runner(subject))
        return -EXDEV;
    /* Only the operator can set [runner] workspace, so that path may lead anywhere. */
    if (*listed)
        return open_below(top_fd, listed);
    /* A path from the registration must stay below the runner's own folder. */
    const char *folder = account ? account->real_directory : subject->runner->directory,
               *below = after_prefix(work, folder);
    if (!below || !path_is_within(work, folder))
        return -EXDEV;

    _cleanup_close_ int fd = open_below(top_fd, below);
    if (fd < 0)
        return fd;

    int r = describe(top_fd, &top) ?: describe(fd, &workspace);
    if (r < 0)
        return r;
    /* The owners must show that this is the runner's tree. Docker makes a missing workspace as
     * root, so another owner is accepted inside the runner's own folder, unless the workspace is a
     * mount of something else. */
    bool is_runners = (top.stx_uid == uid || top.stx_uid == 0) &&
                      (workspace.stx_uid == uid ||
                       (top.stx_uid == uid && top.stx_mnt_id == workspace.stx_mnt_id));
    return is_runners ? TAKE_FD(fd) : -EXDEV;
}

bool work_folder_is_runners_own(const char *name) {
    return streq(name, "_temp") || streq(name, "_actions") || streq(name, "_tool") ||
           streq(name, MAPPING_FOLDER);
}

static DIR *list_below(int fd, const char *name) {
    _cleanup_close_ int folder_fd =
        openat(fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = folder_fd < 0 ? NULL : fdopendir(folder_fd);

    if (folder)
        folder_fd = -1;
    return folder;
}

/* When a job last used the checkout, or 0. The runner rewrites
 * _PipelineMapping/OWNER/REPO/PipelineFolder.json as each job begins. */
static uint64_t mapped_wall_usec(int work_fd, const char *name) {
    _cleanup_closedir_ DIR *owners = list_below(work_fd, MAPPING_FOLDER);
    uint64_t wall_usec = 0;
    struct statx status;

    for (const char *owner; owners && (owner = directory_next(owners));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", owner, name);
        _cleanup_close_ int fd = open_below(dirfd(owners), path);

        if (fd >= 0 && file_look(fd, "PipelineFolder.json", &status) >= 0)
            wall_usec = MAX(wall_usec, statx_usec(status.stx_mtime));
    }
    return wall_usec;
}

/* Fills in a checkout. Returns false for a mount, and for a folder that neither is on record nor
 * has the shape NAME/NAME, such as a cache that the operator keeps in the workspace. */
static bool examine_checkout(const struct runner *runner, int work_fd, struct checkout *checkout) {
    _cleanup_close_ int fd = open_below(work_fd, checkout->name);
    struct statx outer, inner;

    if (fd < 0 || file_look(fd, "", &outer) < 0 || statx_is_mount(&outer))
        return false;
    checkout->born_wall_usec = statx_birth_usec(&outer);
    checkout->used_wall_usec = mapped_wall_usec(work_fd, checkout->name);
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (streq(job->checkout, checkout->name))
            checkout->used_wall_usec = MAX(checkout->used_wall_usec, job->start_wall_usec);
    checkout->is_on_record = checkout->used_wall_usec > 0;
    if (checkout->is_on_record)
        return true;
    if (file_look(fd, checkout->name, &inner) < 0 || !S_ISDIR(inner.stx_mode))
        return false;
    checkout->used_wall_usec = statx_usec(inner.stx_mtime);
    return true;
}

struct checkouts checkouts_list(const struct runner *runner, int work_fd) {
    _cleanup_closedir_ DIR *top = list_below(work_fd, ".");
    struct checkouts checkouts = {0};

    for (const struct dirent *entry; top && (entry = readdir(top));) {
        struct checkout checkout = {0};

        if (COPY_STRING(checkout.name, entry->d_name) &&
            !work_folder_is_runners_own(checkout.name) &&
            examine_checkout(runner, work_fd, &checkout))
            *ARRAY_APPEND(checkouts.items, checkouts.count) = checkout;
    }
    return checkouts;
}

void checkouts_done(struct checkouts *checkouts) {
    free(checkouts->items);
}
