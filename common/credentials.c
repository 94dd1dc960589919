#include "common/credentials.h"

#include <grp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

bool credentials_have_group(const struct credentials *credentials, gid_t gid) {
    FOR_EACH(group, credentials->groups, credentials->n_groups)
        if (*group == gid)
            return true;
    return credentials->gid == gid;
}

void credentials_add_group(struct credentials *credentials, gid_t gid) {
    if (credentials->n_groups < GROUPS_MAX && !credentials_have_group(credentials, gid))
        credentials->groups[credentials->n_groups++] = gid;
}

static bool includes_groups(const struct credentials *all, const struct credentials *some) {
    FOR_EACH(group, some->groups, some->n_groups)
        if (!credentials_have_group(all, *group))
            return false;
    return credentials_have_group(all, some->gid);
}

bool credentials_are_ours(const struct credentials *credentials) {
    struct credentials ours = {.uid = geteuid(), .gid = getegid()};
    int count = getgroups(GROUPS_MAX, ours.groups);

    ours.n_groups = (size_t)MAX(count, 0);
    return ours.uid == credentials->uid && includes_groups(&ours, credentials) &&
           includes_groups(credentials, &ours);
}

/* A user namespace may forbid setgroups(). That is harmless for root, whose groups do not
 * matter. */
static int set_groups(const struct credentials *credentials) {
    if (setgroups(credentials->n_groups, credentials->groups) < 0 && credentials->uid != 0)
        return negative_errno();
    return 0;
}

int credentials_become(const struct credentials *credentials) {
    uid_t uid = credentials->uid;
    gid_t gid = credentials->gid;

    if (geteuid() != 0)
        return uid == geteuid() ? 0 : -EPERM;
    int r = set_groups(credentials);
    if (r < 0)
        return r;
    /* The process is made undumpable, so that the user's jobs cannot trace it or read its
     * memory. */
    if (setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return negative_errno();
    return 0;
}

int credentials_borrow(const struct credentials *credentials) {
    if (geteuid() != 0)
        return credentials->uid == geteuid() ? 0 : -EPERM;
    if (credentials->uid == 0)
        return 0;

    int r = set_groups(credentials);
    if (r >= 0 && (setegid(credentials->gid) < 0 || seteuid(credentials->uid) < 0)) {
        r = negative_errno();
        credentials_return(&(int){1});
    }
    return r < 0 ? r : 1;
}

void credentials_return(const int *borrowed) {
    if (*borrowed > 0 && (seteuid(0) < 0 || setegid(getgid()) < 0 || setgroups(0, NULL) < 0))
        abort();
}
