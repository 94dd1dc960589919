/* Lists the processes that may have come from a job, with all that could prove which job. The scan
 * covers all of /proc, since a process can leave its runner's cgroup. */
#include "common/cgroup.h"
#include "probes/probe.h"
#include "probes/runner/job-marks.h"
#include "probes/runner/listeners.h"
#include "probes/sysfs.h"

struct entry {
    struct process process;
    struct stray stray;
    bool is_excluded, has_unit;
};

struct scan {
    const struct world *world;
    struct entry *entries; /* by pid, as /proc lists them */
    size_t count;
};

static int compare_pid(const void *pid, const void *entry) {
    return *(const pid_t *)pid - (pid_t)((const struct entry *)entry)->process.id.pid;
}

/* A parent is never younger than its child, unless its pid was reused during the scan. */
static struct entry *parent_of(const struct scan *scan, const struct entry *child) {
    struct entry *parent =
        bsearch(&child->process.parent, scan->entries, scan->count, sizeof(*parent), compare_pid);

    return parent && parent != child &&
                   parent->process.id.start_ticks <= child->process.id.start_ticks
               ? parent
               : NULL;
}

#define FOR_EACH_ANCESTOR(ancestor, scan, entry)                                    \
    for (struct entry *ancestor = parent_of(scan, entry), *steps = (scan)->entries; \
         (ancestor) && steps++ < (scan)->entries + (scan)->count;                   \
         (ancestor) = parent_of(scan, ancestor))

static int list_processes(struct scan *scan) {
    _cleanup_closedir_ DIR *proc = directory_open("/proc");
    struct process process;

    if (!proc)
        return negative_errno();
    while (process_next(proc, &process))
        ARRAY_APPEND(scan->entries, scan->count)->process = process;
    return 0;
}

static bool is_protected(const struct entry *entry) {
    return streq(entry->process.name, LISTENER_NAME) || streq(entry->process.name, WORKER_NAME) ||
           entry->process.id.pid == getppid();
}

static int note_worker(const struct entry *entry, struct stray_facts *found) {
    char directory[PATH_SIZE];

    if (!streq(entry->process.name, WORKER_NAME) ||
        runner_program_directory((pid_t)entry->process.id.pid, WORKER_NAME, directory) < 0)
        return 0;
    if (found->n_workers == ELEMENTSOF(found->workers))
        return -E2BIG;
    found->workers[found->n_workers++] =
        (struct live_worker){entry->process.id, digest_string(DIGEST_START, directory)};
    return 0;
}

/* Only a process that may be a job's has its environment read. */
static bool may_be_of_job(const struct world *world, const struct stray *stray) {
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;

        if (runner_is_swept(runner) &&
            (stray->uid == runner->credentials.uid ||
             (runner->n_jobs > 0 &&
              stray->id.start_ticks >= runner->jobs[runner->n_jobs - 1].worker.start_ticks)))
            return true;
    }
    return false;
}

static void read_unit(struct entry *entry) {
    char cgroup[PATH_SIZE], container[CONTAINER_ID_SIZE];
    struct unit_id unit;

    if (entry->has_unit ||
        process_read_cgroup((pid_t)entry->process.id.pid, cgroup, sizeof(cgroup)) < 0)
        return;
    entry->has_unit = true;
    entry->stray.container_digest =
        cgroup_container_id(cgroup, container) ? container_digest(container) : 0;
    entry->stray.unit_digest = unit_from_cgroup(cgroup, &unit) ? unit_digest(&unit) : 0;
}

static bool read_uid(pid_t pid, uint32_t *ret) {
    _cleanup_free_ char *uids = NULL;

    if (process_read_status(pid, "Uid:", &uids) < 0)
        return false;
    *ret = (uint32_t)strtoul(uids, NULL, 10);
    return true;
}

static void examine(const struct scan *scan, struct entry *entry) {
    struct stray *stray = &entry->stray;

    stray->id = entry->process.id;
    stray->parent = entry->process.parent;
    COPY_STRING(stray->name, entry->process.name);
    FOR_EACH_ANCESTOR(ancestor, scan, entry)
        entry->is_excluded |= is_protected(ancestor);
    entry->is_excluded = entry->is_excluded || !read_uid((pid_t)stray->id.pid, &stray->uid) ||
                         !may_be_of_job(scan->world, stray);
    if (entry->is_excluded)
        return;
    read_unit(entry);
    job_marks_read(&entry->process, &stray->marks);
}

static void find_origins(const struct scan *scan, struct entry *entry) {
    struct stray *stray = &entry->stray;
    bool same_unit = true, same_job = true;

    stray->unit_origin_ticks = stray->tracking_origin_ticks = stray->id.start_ticks;
    FOR_EACH_ANCESTOR(ancestor, scan, entry) {
        read_unit(ancestor);
        same_unit &= ancestor->stray.unit_digest == stray->unit_digest;
        same_job &= ancestor->stray.marks.tracking_digest == stray->marks.tracking_digest;
        if (same_unit)
            stray->unit_origin_ticks = ancestor->process.id.start_ticks;
        if (same_job)
            stray->tracking_origin_ticks = ancestor->process.id.start_ticks;
    }
}

static bool is_worth_keeping(const struct world *world, const struct stray *stray) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (stray->unit_digest && stray->unit_digest == unit_digest(&(*runner)->unit))
            return true;
    return stray->marks.from_job;
}

static int collect(struct scan *scan, struct stray_facts *found) {
    FOR_EACH(entry, scan->entries, scan->count) {
        if (!is_protected(entry))
            continue;
        if (note_worker(entry, found) < 0)
            return -E2BIG;
        entry->is_excluded = true;
        FOR_EACH_ANCESTOR(ancestor, scan, entry)
            ancestor->is_excluded = true;
    }
    FOR_EACH(entry, scan->entries, scan->count)
        if (!entry->is_excluded)
            examine(scan, entry);
    FOR_EACH(entry, scan->entries, scan->count) {
        if (entry->is_excluded || !is_worth_keeping(scan->world, &entry->stray) ||
            found->count == STRAYS_MAX)
            continue;
        find_origins(scan, entry);
        found->strays[found->count++] = entry->stray;
    }
    return 0;
}

static int observe(const struct subject *subject, void *facts) {
    struct scan scan = {subject->world};

    probe_note("/proc");
    int r = list_processes(&scan) ?: collect(&scan, facts);

    free(scan.entries);
    return r;
}

DEFINE_USED_SIZE(stray_facts, strays, count)

const struct probe probe_strays = {
    .name = "strays",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe,
    .used_size = stray_facts_size,
};
