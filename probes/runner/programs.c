/* The runner's own programs, as its user finds them. A listener that has lost them stays online,
 * and fails every job that it takes. */
#include "probes/probe.h"
#include "probes/sysfs.h"

/* The runner's wrapper gives the update's script only 30 s. */
#define UPDATE_USEC (5 * USEC_PER_MINUTE)

static void test_program(const struct runner *runner, unsigned program,
                         struct program_facts *programs) {
    _cleanup_free_ char *path = xasprintf("%s/%s", runner->directory, program_path(program).string);
    struct stat status;
    int error = 0;

    probe_note("%s", path);
    if (stat(path, &status) < 0 || access(path, X_OK) < 0)
        error = negative_errno();
    else if (!S_ISREG(status.st_mode) || status.st_size == 0)
        error = -ENOEXEC;
    programs->errors[program] = error;
    programs->runnable |= error == 0 ? BIT(program) : 0;
    if (program == PROGRAM_LISTENER && error == 0)
        programs->release = digest_bytes(DIGEST_START + (uint64_t)status.st_size, &status.st_mtim,
                                         sizeof(status.st_mtim));
}

/* Those for Alpine, such as node20_alpine, run only in a job's container. */
static void test_nodes(const struct runner *runner, struct program_facts *programs) {
    _cleanup_free_ char *path = xasprintf("%s/externals", runner->directory);
    uint64_t version;

    probe_note("%s", path);
    _cleanup_closedir_ DIR *folder = directory_open(path);
    for (const char *name; folder && (name = directory_next(folder));)
        if (after_prefix(name, "node") && parse_u64(name + strlen("node"), 10, &version) >= 0 &&
            version >= PROGRAM_FIRST_NODE && version < PROGRAM_COUNT)
            test_program(runner, (unsigned)version, programs);
}

static bool has_entry_changed_since(const char *parent, const char *name, const char *prefix,
                                    uint64_t wall_usec) {
    _cleanup_free_ char *path = xasprintf("%s/%s", parent, name);
    _cleanup_closedir_ DIR *folder = directory_open(path);
    struct stat status;

    for (const char *entry; folder && (entry = directory_next(folder));)
        if (after_prefix(entry, prefix) &&
            fstatat(dirfd(folder), entry, &status, AT_SYMLINK_NOFOLLOW) >= 0 &&
            timespec_usec(status.st_ctim) > wall_usec)
            return true;
    return false;
}

/* An update unpacks into _work/_update, and its script then moves bin and externals aside to
 * NAME.VERSION and links the new ones. It is over once the next listener has started. */
static bool is_updating(const struct subject *subject) {
    const struct runner *runner = subject->runner;
    _cleanup_free_ char *workspace = runner_workspace_in(subject, runner->directory),
                        *externals = xasprintf("%s/externals", runner->directory),
                        *bin = xasprintf("%s/bin", runner->directory);
    uint64_t since_usec = usec_between(UPDATE_USEC, clock_usec(CLOCK_REALTIME));

    if (runner->listener.pid > 0)
        since_usec = MAX(since_usec, process_start_wall_usec(runner->listener));
    return has_entry_changed_since(workspace, ".", "_update", since_usec) ||
           has_entry_changed_since(runner->directory, "_diag", "SelfUpdate-", since_usec) ||
           (access(bin, F_OK) < 0 &&
            has_entry_changed_since(runner->directory, ".", "bin.", since_usec)) ||
           (access(externals, F_OK) < 0 &&
            has_entry_changed_since(runner->directory, ".", "externals.", since_usec));
}

static int observe(const struct subject *subject, void *facts) {
    const struct runner *runner = subject->runner;
    struct program_facts *programs = facts;

    if (!*runner->directory || runner_is_out_of_sight(runner))
        return 0;
    programs->is_seen = true;
    test_program(runner, PROGRAM_LISTENER, programs);
    test_program(runner, PROGRAM_WORKER, programs);
    test_nodes(runner, programs);
    /* That takes a listing of _diag, which a sound runner's hook need not wait for. */
    programs->is_updating =
        (!(programs->runnable & BIT(PROGRAM_LISTENER)) ||
         !(programs->runnable & BIT(PROGRAM_WORKER)) || !(programs->runnable & PROGRAM_NODES)) &&
        is_updating(subject);
    return 0;
}

const struct probe probe_programs = {
    .name = "programs",
    .per = PER_RUNNER,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe,
};
