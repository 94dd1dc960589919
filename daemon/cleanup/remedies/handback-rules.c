#include "daemon/cleanup/remedies/handback-rules.h"

#include <sys/xattr.h>

static const struct period *find_period(const struct handback *handback, uint64_t wall_usec) {
    FOR_EACH(period, handback->periods, handback->n_periods)
        if (wall_usec >= period->from_wall_usec && wall_usec <= period->to_wall_usec)
            return period;
    return NULL;
}

/* A list can deny what the mode allows. */
static bool has_access_list(int fd, const char *name) {
    _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d%s%s", fd, *name ? "/" : "", name);

    return (*name ? lgetxattr : getxattr)(path, "system.posix_acl_access", NULL, 0) > 0;
}

static bool mode_allows(const struct credentials *user, const struct statx *status,
                        unsigned wanted) {
    unsigned mode =
        credentials_have_group(user, status->stx_gid) ? status->stx_mode >> 3U : status->stx_mode;

    return (mode & wanted) == wanted;
}

struct ruling handback_rule(const struct handback *handback, int fd, const char *name,
                            const struct statx *status) {
    bool is_folder = S_ISDIR(status->stx_mode);

    if (statx_is_mount(status) || kept_paths_have(handback->kept, status))
        return (struct ruling){0};
    if (status->stx_uid == handback->user->uid)
        return (struct ruling){.enter = is_folder};

    /* Moving a file changes it, but does not give it a new birth. */
    const struct period *changed = find_period(handback, statx_usec(status->stx_ctime));
    bool is_new = changed && changed->is_job && statx_birth_usec(status) >= changed->from_wall_usec;

    if (!changed && !is_folder)
        return (struct ruling){0};
    bool is_open = mode_allows(handback->user, status, is_folder ? S_IROTH | S_IXOTH : S_IROTH) &&
                   (is_new || !has_access_list(fd, name));

    if (is_folder && !is_open && !is_new)
        return (struct ruling){.left = changed ? "it is closed to the runner, and no job made it"
                                               : NULL};
    if (is_folder)
        return (struct ruling){.give = changed, .enter = true};
    if (!S_ISREG(status->stx_mode) && !S_ISLNK(status->stx_mode))
        return (struct ruling){.left = "it is no plain file"};
    if (status->stx_nlink != 1)
        return (struct ruling){.left = "it has another name, which may be elsewhere"};
    return (struct ruling){.give = is_open, .left = is_open ? NULL : "the runner cannot read it"};
}

bool handback_covers(const struct handback *handback, const char *name) {
    FOR_EACH(checkout, handback->checkouts->items, handback->checkouts->count)
        if (streq(checkout->name, name))
            return true;
    return work_folder_is_runners_own(name);
}

bool handback_is_mount_point(const char *path) {
    return !*path || work_folder_is_runners_own(path) || streq(path, "_temp/_github_home") ||
           streq(path, "_temp/_github_workflow");
}
