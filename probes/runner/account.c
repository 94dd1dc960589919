/* Finds the user and groups that a runner would get if it started now. The user database may be
 * LDAP, so this probe stays off the hooks' path. */
#include <grp.h>
#include <pwd.h>

#include "probes/probe.h"
#include "probes/sysfs.h"

#define NOBODY_ID 65534
static int find_user(const char *name, uid_t *ret) {
    const struct passwd *user = getpwnam(name);
    uint64_t number;

    if (!user && parse_u64(name, 10, &number) < 0)
        return -ENOENT;
    *ret = user ? user->pw_uid : (uid_t)number;
    return 0;
}

static int find_group(const char *name, gid_t *ret) {
    const struct group *group = *name ? getgrnam(name) : NULL;
    uint64_t number;

    if (!group && parse_u64(name, 10, &number) < 0)
        return -ENOENT;
    *ret = group ? group->gr_gid : (gid_t)number;
    return 0;
}

static void read_database(struct account_facts *account, const struct runner_unit *unit) {
    struct credentials *credentials = &account->configured;

    errno = 0;
    const struct passwd *user = getpwuid(credentials->uid);
    if (!user)
        file_note_shortage(-errno);
    PRINT_STRING(account->user, "uid %u", credentials->uid);
    if (user) {
        account->in_database = true;
        credentials->gid = user->pw_gid;
        COPY_STRING(account->user, user->pw_name);
        COPY_STRING(account->home, user->pw_dir);
    }
    if (unit)
        find_group(unit->group, &credentials->gid);
    if (account->in_database) {
        int count = GROUPS_MAX;

        getgrouplist(account->user, credentials->gid, credentials->groups, &count);
        credentials->n_groups = MIN((size_t)count, GROUPS_MAX);
    }

    _cleanup_free_ char *extra = xstrdup(unit ? unit->supplementary_groups : "");
    for (char *rest = extra, *name; (name = strsep(&rest, " "));) {
        gid_t gid;
        if (find_group(name, &gid) >= 0)
            credentials_add_group(credentials, gid);
    }
}

static int observe(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    const struct runner_unit *unit = unit_facts_find(facts_units(subject), &runner->unit);
    struct account_facts *account = facts;
    struct credentials live;
    struct stat folder;

    if (runner_is_out_of_sight(runner) && !runner_has_host_folder(runner)) {
        account->configured = (struct credentials){.uid = NOBODY_ID, .gid = NOBODY_ID};
        return 0;
    }
    /* Neither a container's folder nor its user means anything on the host. */
    if (!runner_has_host_folder(runner)) {
        COPY_STRING(account->real_directory, runner->directory);
        int r = process_read_credentials((pid_t)runner->stand_in.pid, &account->configured);
        PRINT_STRING(account->user, "uid %u", account->configured.uid);
        return r;
    }

    probe_note("%s", runner->directory);
    _cleanup_free_ char *real = realpath(runner->directory, NULL);
    if (!real || stat(real, &folder) < 0)
        return negative_errno();
    if (!S_ISDIR(folder.st_mode))
        return -ENOTDIR;
    COPY_STRING(account->real_directory, real);
    account->folder_owner = folder.st_uid;

    /* The user is that of the live process, else of the unit, else the folder's owner. */
    probe_note("the user database");
    account->configured.uid = folder.st_uid;
    account->configured.gid = folder.st_gid;
    if (process_is_alive(runner->stand_in) &&
        process_read_credentials((pid_t)runner->stand_in.pid, &live) >= 0) {
        account->configured.uid = live.uid;
        account->configured.gid = live.gid;
    } else if (unit && unit->id.of_user) {
        account->configured.uid = unit->id.uid;
    } else if (unit) {
        /* A DynamicUser= is not in the database while its unit is stopped. */
        find_user(*unit->user ? unit->user : "0", &account->configured.uid);
    }
    read_database(account, unit);
    return 0;
}

DEFINE_USED_SIZE(account_facts, configured.groups, configured.n_groups)

const struct probe probe_account = {
    .name = "account",
    .per = PER_RUNNER,
    .rounds = 3,
    .shapes = true,
    .after = PROBE_BIT(listeners) | PROBE_BIT(units),
    .observe = observe,
    .used_size = account_facts_size,
};
