/* Looks for folders in the workspace that the runner could not empty. The walk runs as the runner's
 * user, and is cut short on a large workspace. */
#include <fts.h>

#include "probes/probe.h"
#include "probes/sysfs.h"

#define WALK_LIMIT_USEC (500 * USEC_PER_MSEC)

DEFINE_CLEANUP(FTS *, fts_close)

/* The right to remove a file comes from its folder, so only other users' folders are obstacles. */
static bool is_obstacle(const FTSENT *entry, const struct stat *status, dev_t device) {
    return status->st_uid != geteuid() && status->st_dev == device &&
           !streq(entry->fts_name, "lost+found") &&
           (access(entry->fts_accpath, R_OK | W_OK | X_OK) < 0 || (status->st_mode & S_ISVTX));
}

static int observe(const struct subject *subject, void *facts) {
    _cleanup_free_ char *path = runner_workspace(subject);
    uint64_t limit_usec = now_usec() + WALK_LIMIT_USEC;
    struct workspace_facts *workspace = facts;
    struct stat top, status;

    probe_note("%s", path);
    if (stat(path, &top) < 0)
        return errno == ENOENT ? 0 : negative_errno();

    _cleanup_(fts_closep) FTS *walk =
        fts_open((char *[]){path, NULL},
                 FTS_PHYSICAL | FTS_COMFOLLOW | FTS_XDEV | FTS_NOSTAT | FTS_NOCHDIR, NULL);
    if (!walk)
        return negative_errno();
    workspace->present = true;
    for (FTSENT *entry; (entry = fts_read(walk));) {
        if (now_usec() > limit_usec)
            return 0;
        workspace->n_entries += entry->fts_info != FTS_DP && entry->fts_info != FTS_DNR;
        if (entry->fts_info != FTS_D || lstat(entry->fts_accpath, &status) < 0 ||
            S_ISLNK(status.st_mode) || !is_obstacle(entry, &status, top.st_dev))
            continue;
        workspace->changed_wall_usec =
            MAX(workspace->changed_wall_usec, timespec_usec(status.st_ctim));
        if (workspace->n_foreign++ == 0) {
            COPY_STRING(workspace->example, entry->fts_path);
            workspace->example_uid = status.st_uid;
        }
    }
    workspace->whole = true;
    return 0;
}

const struct probe probe_workspace = {
    .name = "workspace",
    .per = PER_RUNNER,
    .rounds = 60,
    .as_runner = true,
    .background = true,
    .idle_only = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
};
