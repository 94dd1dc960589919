/* Probes of VRAM: how much the driver counts as used, which processes hold it, and where each came
 * from. Files vanish during the scan as processes exit, so an error on one process does not fail
 * the probe. */
#include <linux/kcmp.h>
#include <signal.h>
#include <sys/syscall.h>

#include "common/cgroup.h"
#include "probes/gpu/drm-clients.h"
#include "probes/probe.h"
#include "probes/recording.h"
#include "probes/runner/job-marks.h"
#include "probes/sysfs.h"

#define ABSURD_BYTES BIT(50)

/* Reads the driver's own count, which costs no message to the firmware. */
static int observe_vram(const struct subject *subject, void *facts) {
    const struct gpu *gpu = subject->gpu;
    const struct gpu_model *model = gpu_model_find(gpu->device_id);
    struct gpu_vram_facts *vram = facts;
    int r = sysfs_read_u64(&vram->total_bytes, PCI_DEVICES "/%s/mem_info_vram_total", gpu->address);

    if (model && model->kind == MODEL_SHARED_MEMORY &&
        (r == -ENOENT || (r >= 0 && vram->total_bytes == 0)))
        return 0;
    if (r < 0)
        return r;
    vram->counted = true;
    if (vram->total_bytes == 0 || vram->total_bytes >= ABSURD_BYTES)
        return -EBADMSG;
    r = sysfs_read_u64(&vram->used_bytes, PCI_DEVICES "/%s/mem_info_vram_used", gpu->address);
    return r >= 0 && vram->used_bytes >= ABSURD_BYTES ? -EBADMSG : r;
}

const struct probe probe_gpu_vram = {
    .name = "gpu-vram",
    .per = PER_GPU,
    .touches_gpu = true,
    .observe = observe_vram,
};

#define RENDER_PREFIX "/dev/dri/renderD"
#define HEIR_NO_FIT UINT64_MAX

/* A child that is forked without exec, as a data loader's worker is, shares its parent's /dev/kfd
 * and render nodes. If the parent exits, its VRAM and its record in KFD stay under the dead pid
 * until the last such heir ends. An heir has no record, so only its descriptors give it away. */
struct heirs {
    bool is_listed;
    size_t count;
    /* A render node that an heir has open. */
    struct heir {
        pid_t pid;
        int fd;
        uint32_t render_minor;
    } * items;
};

/* Whether the process has this /dev/kfd from a KFD process that still lives. A fork keeps the
 * descriptor's number. Where the kernel does not compare files, a child is taken for its parent's.
 */
static bool shares_with_living(const struct process *process, int kfd) {
    _cleanup_closedir_ DIR *records = NULL;
    uint64_t owner;

    if (sysfs_open_directory(&records, KFD_ROOT "/proc") < 0)
        return false;
    for (const char *name; (name = directory_next(records));) {
        if (parse_u64(name, 10, &owner) < 0)
            continue;

        long comparison = syscall(SYS_kcmp, (pid_t)process->id.pid, (pid_t)owner, KCMP_FILE,
                                  (unsigned long)kfd, (unsigned long)kfd);
        if (comparison == 0 ||
            (comparison < 0 && errno != EBADF && (pid_t)owner == process->parent))
            return true;
    }
    return false;
}

static void add_if_heir(const struct process *process, struct heirs *heirs) {
    char folder[32], target[READING_SIZE];
    pid_t pid = (pid_t)process->id.pid;
    size_t first = heirs->count;
    bool is_heir = false;

    PRINT_STRING(folder, "/proc/%d/fd", pid);
    probe_note("%s", folder);
    _cleanup_closedir_ DIR *descriptors = directory_open(folder);
    for (const char *name; descriptors && (name = directory_next(descriptors));) {
        if (file_read_link(dirfd(descriptors), name, target, sizeof(target)) < 0)
            continue;

        const char *render = strstr(target, RENDER_PREFIX);
        int fd = (int)strtol(name, NULL, 10);

        if (render)
            *ARRAY_APPEND(heirs->items, heirs->count) = (struct heir){
                .pid = pid,
                .fd = fd,
                .render_minor = (uint32_t)strtoul(render + strlen(RENDER_PREFIX), NULL, 10)};
        else if (ends_with(target, "/dev/kfd"))
            is_heir |= !shares_with_living(process, fd);
    }
    if (!is_heir)
        heirs->count = first;
}

/* The first call looks at every process. Later calls do nothing. */
static void heirs_list(struct heirs *heirs) {
    _cleanup_closedir_ DIR *proc = heirs->is_listed ? NULL : directory_open("/proc");

    heirs->is_listed = true;
    for (struct process process; proc && process_next(proc, &process);)
        if (sysfs_access(F_OK, KFD_ROOT "/proc/%d", (int)process.id.pid) < 0)
            add_if_heir(&process, heirs);
}

static void heirs_done(struct heirs *heirs) {
    free(heirs->items);
}

static bool is_render_node_of(const struct world *world, uint32_t render_minor, uint32_t gpu_id) {
    FOR_EACH(node, world->live.nodes, world->live.count)
        if (node->gpu_id == gpu_id)
            return node->render_minor == render_minor;
    return false;
}

/* Returns by how many bytes the memory behind an heir's descriptor differs from a dead process's
 * holding. ROCm opens every GPU that it can reach, so only that memory tells whose heir this is. An
 * APU's memory, and what was evicted, is not listed as VRAM. Old kernels list none. */
static uint64_t heir_misfit(const struct world *world, const struct heir *heir,
                            const struct holding *holding) {
    char info[ATTRIBUTE_SIZE];

    if (!is_render_node_of(world, heir->render_minor, holding->gpu_id))
        return HEIR_NO_FIT;
    if (sysfs_read(info, sizeof(info), "/proc/%d/fdinfo/%d", heir->pid, heir->fd) < 0 ||
        !strstr(info, "-vram:"))
        return HEIR_NO_FIT - 1;

    uint64_t bytes = drm_client_bytes(info, "vram") + drm_client_bytes(info, "gtt") +
                     drm_client_bytes(info, "cpu");
    if (bytes < holding->bytes / 2)
        return HEIR_NO_FIT;
    return MAX(bytes, holding->bytes) - MIN(bytes, holding->bytes);
}

#define PROCESSES KFD_ROOT "/proc"
#define IDENTITY_FILE "identity"
#define HEIR_FILE "heir"

static struct holding *find_or_add(struct holder_facts *holders, size_t first, uint64_t gpu_id) {
    for (size_t i = first; i < holders->count; i++)
        if (holders->holdings[i].gpu_id == gpu_id)
            return &holders->holdings[i];
    if (holders->count == HOLDINGS_MAX)
        return NULL;
    holders->holdings[holders->count].gpu_id = (uint32_t)gpu_id;
    return &holders->holdings[holders->count++];
}

/* Having /dev/kfd open is not use: a process has a vram_ file for every GPU that it could reach. */
static int read_usage(const char *pid, struct holder_facts *holders) {
    _cleanup_closedir_ DIR *files = NULL, *queues = NULL;
    size_t first = holders->count;
    uint64_t gpu_id, bytes;

    if (sysfs_open_directory(&files, PROCESSES "/%s", pid) < 0)
        return 0;
    for (const char *name; (name = directory_next(files));) {
        const char *id = after_prefix(name, "vram_");
        if (!id || parse_u64(id, 10, &gpu_id) < 0 ||
            sysfs_read_u64_in(files, name, &bytes, PROCESSES "/%s/%s", pid, name) < 0 || bytes == 0)
            continue;

        struct holding *holding = find_or_add(holders, first, gpu_id);
        if (!holding)
            return -E2BIG;
        /* The driver's counter can wrap below zero. */
        holding->bytes = bytes < BIT(50) ? bytes : 0;
    }

    if (sysfs_open_directory(&queues, PROCESSES "/%s/queues", pid) < 0)
        return 0;
    for (const char *queue; (queue = directory_next(queues));) {
        if (sysfs_read_u64(&gpu_id, PROCESSES "/%s/queues/%s/gpuid", pid, queue) < 0)
            continue;

        struct holding *holding = find_or_add(holders, first, gpu_id);
        if (!holding)
            return -E2BIG;
        holding->has_queue = true;
    }
    return 0;
}

/* A job can take the helper's name, but cannot give it a parent of that name which is root's. */
static bool is_our_test(const struct process *process) {
    struct credentials credentials;
    struct process parent;

    return strlen(process->name) == sizeof(process->name) - 1 &&
           after_prefix(GPU_TEST_PROGRAM, process->name) &&
           process_read(process->parent, &parent) >= 0 &&
           (streq(parent.name, "runner-healthd") || streq(parent.name, "runner-health")) &&
           process_read_credentials(process->parent, &credentials) >= 0 &&
           (credentials.uid == 0 || credentials.uid == geteuid());
}

/* The last parent whose worker was looked up. A job's ranks have one parent, so that mostly saves
 * the walk. */
struct ancestry {
    pid_t parent;
    struct process_id worker;
};

static struct process_id find_worker(struct ancestry *last, pid_t parent) {
    struct process worker = {0};

    if (parent != last->parent) {
        process_find_ancestor(parent, WORKER_NAME, &worker, NULL);
        *last = (struct ancestry){parent, worker.id};
    }
    return last->worker;
}

static bool has_frame_in_driver(const char *stack) {
    static const char *const marks[] = {"amdgpu", "kfd", "drm_", "ttm_", "dma_fence"};

    FOR_EACH(mark, marks, ELEMENTSOF(marks))
        if (strstr(stack, *mark))
            return true;
    return false;
}

/* A process that loads a model from a slow disk is in state D for minutes, and is at work. Only the
 * kernel's stacks tell it from one that is stuck in the driver. Every thread counts, since the
 * first may wait for a lock that another holds there. A process that was killed has no more work.
 */
static bool waits_elsewhere(const struct process *process) {
    pid_t pid = (pid_t)process->id.pid;
    bool has_stack = false;
    char path[64];

    if (process->state != 'D' || process->is_exiting || process_mask_has(pid, "ShdPnd:", SIGKILL))
        return false;
    PRINT_STRING(path, "%d/task", pid);
    _cleanup_closedir_ DIR *threads = procfs_open_directory(path);
    for (const char *name; threads && (name = directory_next(threads));) {
        _cleanup_text_ struct text stack = {0};

        PRINT_STRING(path, "task/%s/stack", name);
        if (process_read_file(pid, path, &stack) < 0 || stack.length == 0)
            continue;
        if (has_frame_in_driver(stack.data))
            return false;
        has_stack = true;
    }
    return has_stack;
}

static void identify(pid_t pid, struct ancestry *ancestry, struct holding *holder) {
    char cgroup[PATH_SIZE], container[CONTAINER_ID_SIZE];
    struct process process;

    probe_note("/proc/%d", pid);
    holder->process.pid = pid;
    holder->exited = process_read(pid, &process) < 0;
    if (holder->exited)
        return;
    holder->process = process.id;
    holder->state = process.state;
    holder->waits_elsewhere = waits_elsewhere(&process);
    COPY_STRING(holder->name, process.name);
    holder->is_our_test = is_our_test(&process);
    if (process_read_cgroup(pid, cgroup, sizeof(cgroup)) >= 0) {
        COPY_STRING(holder->container, cgroup_container_id(cgroup, container) ? container : "");
        cgroup_pod_uid(cgroup, holder->pod);
        holder->start_wall_usec = *holder->container ? process_start_wall_usec(process.id) : 0;
    }

    /* Reading the environment waits for the process's memory lock, so it is the last resort. */
    holder->worker = find_worker(ancestry, process.parent);
    if (holder->worker.pid == 0)
        job_marks_read(&process, &holder->marks);
}

/* The children of one dead process. */
struct family {
    struct holding *members;
    size_t count;
    uint64_t misfit;
    bool is_of_job;
};

/* Finds the heirs whose memory is nearest to a dead process's holding. In a tie a job's heirs win,
 * so that no job is failed for its own memory. */
static struct family find_family(const struct world *world, const struct heirs *heirs,
                                 struct ancestry *ancestry, const struct holding *dead) {
    struct family family = {.misfit = HEIR_NO_FIT};

    FOR_EACH(heir, heirs->items, heirs->count) {
        struct holding kept = {
            .gpu_id = dead->gpu_id, .has_queue = dead->has_queue, .dead_parent = dead->process.pid};
        uint64_t misfit = heir_misfit(world, heir, dead);

        if (misfit == HEIR_NO_FIT || misfit > family.misfit)
            continue;
        identify(heir->pid, ancestry, &kept);
        bool is_of_job = kept.worker.pid > 0 || kept.marks.from_job;

        if (kept.exited || (misfit == family.misfit && family.is_of_job && !is_of_job))
            continue;
        if (misfit < family.misfit || (is_of_job && !family.is_of_job))
            family = (struct family){family.members, 0, misfit, is_of_job};
        if (family.count == 0 || family.members[family.count - 1].process.pid != heir->pid)
            *ARRAY_APPEND(family.members, family.count) = kept;
    }
    return family;
}

/* Gives a dead process's holding to the children that keep it, if there are any. */
static void pass_to_heirs(const struct world *world, const struct heirs *heirs,
                          struct ancestry *ancestry, struct holding *holding,
                          struct holder_facts *holders) {
    struct family family = find_family(world, heirs, ancestry, holding);

    if (family.count > 0) {
        family.members[0].bytes = holding->bytes;
        *holding = family.members[0];
    }
    for (size_t i = 1; i < family.count && holders->count < HOLDINGS_MAX; i++)
        holders->holdings[holders->count++] = family.members[i];
    free(family.members);
}

/* A capture has no /proc, so it keeps what was found there beside KFD's record of the process. */
static void record_identity(const char *pid, const struct holding *holder) {
    _cleanup_free_ char *path = xasprintf(PROCESSES "/%s/" IDENTITY_FILE, pid),
                        *heir_path = xasprintf(PROCESSES "/%s/" HEIR_FILE, pid);

    if (holder->dead_parent > 0)
        recording_add_text(heir_path, "%d", (int)holder->process.pid);
    recording_add_text(path, "%d %d %d:%s:%s:%s.", holder->exited, holder->marks.from_job,
                       holder->worker.pid > 0, holder->container, holder->marks.run_id,
                       holder->name);
}

static bool replay_identity(const char *pid, struct holding *holder) {
    char content[128], *rest = content;
    uint64_t heir;

    if (sysfs_read(content, sizeof(content), PROCESSES "/%s/" IDENTITY_FILE, pid) < 0)
        return false;
    content[strlen(content) - 1] = '\0';
    holder->process.pid = strtol(pid, NULL, 10);
    if (sysfs_read_u64(&heir, PROCESSES "/%s/" HEIR_FILE, pid) >= 0) {
        holder->dead_parent = holder->process.pid;
        holder->process.pid = (pid_t)heir;
    }
    holder->exited = strtol(rest, &rest, 10);
    holder->marks.from_job = strtol(rest, &rest, 10);
    holder->worker.pid = strtol(rest, &rest, 10);
    strsep(&rest, ":");
    COPY_STRING(holder->container, strsep(&rest, ":") ?: "");
    COPY_STRING(holder->marks.run_id, strsep(&rest, ":") ?: "");
    COPY_STRING(holder->name, rest ?: "");
    return true;
}

static int observe_holders(const struct subject *subject, void *facts) {
    _cleanup_closedir_ DIR *processes = NULL;
    _cleanup_(heirs_done) struct heirs heirs = {0};
    struct holder_facts *holders = facts;
    struct ancestry ancestry = {0};
    int r = sysfs_open_directory(&processes, PROCESSES);

    if (r < 0)
        return r;
    for (const char *name; (name = directory_next(processes));) {
        struct holding holder = {0};
        size_t first = holders->count;
        uint64_t pid;

        if (parse_u64(name, 10, &pid) < 0)
            continue;
        r = read_usage(name, holders);
        if (r < 0)
            return r;
        if (holders->count == first)
            continue;

        size_t n_own = holders->count - first;
        bool is_replayed = subject->world->sysroot && replay_identity(name, &holder);

        if (!is_replayed)
            identify((pid_t)pid, &ancestry, &holder);
        FOR_EACH(holding, holders->holdings + first, n_own) {
            holder.gpu_id = holding->gpu_id;
            holder.bytes = holding->bytes;
            holder.has_queue = holding->has_queue;
            *holding = holder;
            if (!is_replayed && (holder.exited || holder.state == 'Z')) {
                heirs_list(&heirs);
                pass_to_heirs(subject->world, &heirs, &ancestry, holding, holders);
            }
        }
        if (recording_is_on())
            record_identity(name, &holders->holdings[first]);
    }

    size_t n_of_kfd = holders->count;
    drm_clients_add(subject->world, holders);
    FOR_EACH(holding, holders->holdings + n_of_kfd, holders->count - n_of_kfd)
        identify((pid_t)holding->process.pid, &ancestry, holding);
    return 0;
}

DEFINE_USED_SIZE(holder_facts, holdings, count)

const struct probe probe_holders = {
    .name = "holders",
    .per = PER_NODE,
    .touches_gpu = true,
    .observe = observe_holders,
    .used_size = holder_facts_size,
};
