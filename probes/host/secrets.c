/* Tries each of the operator's secrets as the users that run jobs. Nothing is opened. */
#include "probes/probe.h"
#include "probes/sysfs.h"

/* A uid that is in no group and owns nothing, and so stands for any user. */
#define ANY_USER 65533

static bool can_read(const struct credentials *user, const char *path) {
    /* Nothing can be kept from root, or from the daemon's own user. */
    if (user->uid == 0 || user->uid == geteuid())
        return false;
    _cleanup_(credentials_return) int borrowed = credentials_borrow(user);

    return borrowed >= 0 && faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0;
}

/* Returns the name of a runner that can read the file, "" if any user can, or NULL if none can. */
static const char *find_reader(const struct world *world, const char *path) {
    if (can_read(&(struct credentials){ANY_USER, ANY_USER}, path))
        return "";
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->has_credentials && runner_has_host_folder(*runner) &&
            can_read(&(*runner)->credentials, path))
            return (*runner)->name;
    return NULL;
}

static int observe(const struct subject *subject, void *facts) {
    const struct world *world = subject->world;
    struct secret_facts *found = facts;
    char pod[POD_UID_SIZE];

    /* The files of the daemon's own pod are out of every job's sight. */
    if (process_read_pod_uid(getpid(), pod))
        return 0;
    FOR_EACH(secret, world->secrets, world->n_secrets) {
        probe_note("%s", secret->path);
        const char *reader = find_reader(world, secret->path);

        if (!reader || found->count == OPEN_SECRETS_MAX)
            continue;
        struct open_secret *open = &found->secrets[found->count++];

        COPY_STRING(open->path, secret->path);
        COPY_STRING(open->runner, reader);
        PRINT_STRING(open->setting, "[%s] %s", secret->setting->section, secret->setting->key);
    }
    return 0;
}

DEFINE_USED_SIZE(secret_facts, secrets, count)

const struct probe probe_secrets = {
    .name = "secrets",
    .per = PER_NODE,
    .rounds = 3,
    .tries_users = true,
    .observe = observe,
    .used_size = secret_facts_size,
};
