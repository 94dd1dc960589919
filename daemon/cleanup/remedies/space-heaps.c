#include "daemon/cleanup/remedies/space-heaps.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include "daemon/cleanup/remedies/work-folder.h"
#include "node/world/runner.h"
#include "probes/runner/listeners.h"
#include "probes/sysfs.h"

const char *ground_find_veto(enum ground ground, const struct runner *runner) {
    const struct settings *settings = &runner->settings;

    if (ground == GROUND_SHM)
        return settings->cleanup.shm == SHM_NONE ? "[cleanup] shm is no" : NULL;
    if (ground == GROUND_CHECKOUT)
        return settings->cleanup.checkouts ? NULL : "[cleanup] checkouts is no";
    return settings->cleanup.tmp ? NULL : "[cleanup] tmp is no";
}

struct search {
    struct heaps heaps;
    dev_t device;
};

/* Adds a heap if it is on the disk in question, and takes over `fd`. Several runners may add one
 * folder, which is then cleared if any of them allows it. */
static void add(struct search *search, enum ground ground, struct runner *runner, const char *path,
                int fd) {
    struct heap heap = {.ground = ground,
                        .runner = ground == GROUND_SHM || ground == GROUND_TMP ? NULL : runner,
                        .veto = ground_find_veto(ground, runner)};
    _cleanup_close_ int own_fd = fd;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || status.st_dev != search->device ||
        location_of_folder(fd, &heap.location) < 0)
        return;
    FOR_EACH(known, search->heaps.items, search->heaps.count) {
        if (!streq(known->location.path, heap.location.path))
            continue;
        if (!heap.veto && known->ground == ground)
            known->veto = NULL;
        free(heap.location.path);
        return;
    }
    heap.path = xstrdup(path);
    heap.fd = TAKE_FD(own_fd);
    *ARRAY_APPEND(search->heaps.items, search->heaps.count) = heap;
}

/* A job can set TMPDIR in the runner's .env. The folder is opened as the runner's user, and must be
 * writable for that user, so that a job cannot aim root at other folders. */
static int open_tmpdir(const struct runner *runner, const char *path) {
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&runner->credentials);

    if (borrowed < 0 || faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0)
        return -EACCES;
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

struct heaps heaps_find(struct world *world, dev_t device) {
    struct search search = {.device = device};

    FOR_EACH(each, world->runners, world->n_runners) {
        struct runner *runner = *each;
        struct subject subject = subject_of_runner(world, runner);
        const char *tmpdir = variables_get(&runner->variables, "TMPDIR");

        if (!runner_has_files_swept(runner) || !runner_is_tended(runner) ||
            !runner->has_credentials)
            continue;
        _cleanup_free_ char *workspace = runner_workspace(&subject);

        add(&search, GROUND_SHM, runner, SHM_PATH, sysfs_open(O_PATH | O_DIRECTORY, SHM_PATH));
        add(&search, GROUND_TMP, runner, "/tmp", open("/tmp", O_PATH | O_DIRECTORY | O_CLOEXEC));
        /* A checkout may go only if the runner's next job waits for us, as it does on a full
         * disk. */
        if (runner_has_full_disk(runner))
            add(&search, GROUND_CHECKOUT, runner, workspace, work_folder_open(&subject));
        if (tmpdir && *tmpdir == '/' && !runner_has_own_view(runner))
            add(&search, GROUND_TMPDIR, runner, tmpdir, open_tmpdir(runner, tmpdir));
    }
    return search.heaps;
}

void heaps_done(struct heaps *heaps) {
    FOR_EACH(heap, heaps->items, heaps->count) {
        free(heap->path);
        free(heap->location.path);
        close(heap->fd);
    }
    free(heaps->items);
}

static void recognise(struct worker *worker, const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_find_job(*runner, worker->id);

        if (!job)
            continue;
        worker->runner = *runner;
        worker->is_in_hook = job_is_waiting(job) || job_is_over(job);
    }
}

int workers_load(struct workers *workers, const struct world *world) {
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");

    if (!proc)
        return negative_errno();
    for (struct process process; process_next(proc, &process);) {
        if (!streq(process.name, WORKER_NAME))
            continue;
        struct worker *worker = ARRAY_APPEND(workers->items, workers->count);

        worker->id = process.id;
        runner_program_directory((pid_t)process.id.pid, WORKER_NAME, worker->directory);
        recognise(worker, world);
    }
    return file_take_shortage();
}

void workers_done(struct workers *workers) {
    free(workers->items);
}

/* Whether the process descends from a worker that is in one of our hooks. */
static bool workers_have_hook(const struct workers *workers, pid_t pid) {
    struct process ancestor;

    if (workers->count == 0 || process_find_ancestor(pid, WORKER_NAME, &ancestor, NULL) < 0)
        return false;
    FOR_EACH(worker, workers->items, workers->count)
        if (worker->is_in_hook && process_id_equal(worker->id, ancestor.id))
            return true;
    return false;
}

/* Whether the worker's mounts include the heap. A live worker whose mounts cannot be read is
 * assumed to have it. */
static bool has_mounted(const struct worker *worker, const struct heap *heap) {
    _cleanup_(mounts_done) struct mounts mounts = {0};

    if (mounts_read((pid_t)worker->id.pid, &mounts) < 0)
        return process_is_alive(worker->id);
    FOR_EACH(mount, mounts.items, mounts.count)
        if (mount->device == heap->location.device &&
            path_is_within(heap->location.path, mount->root))
            return true;
    return false;
}

/* True only if the worker's user is proven unable to enter the heap. */
static bool is_denied(const struct worker *worker, const struct heap *heap) {
    struct credentials user;

    if (process_read_credentials((pid_t)worker->id.pid, &user) < 0)
        return false;
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&user);

    return borrowed >= 0 && faccessat(heap->fd, ".", X_OK, AT_EACCESS) < 0 && errno == EACCES;
}

/* A job with Docker can start a container that mounts the host's /tmp or /dev/shm, whatever its own
 * mounts are. A job is assumed to have Docker unless we know otherwise. */
static bool may_have_docker(struct world *world, const struct worker *worker) {
    if (!worker->runner)
        return true;
    struct subject subject = subject_of_runner(world, (struct runner *)worker->runner);
    const struct docker_ping_facts *ping = facts_docker_ping(&subject);

    return !ping || ping->outcome.kind != DOCKER_UNUSED;
}

/* A worker that cannot be tied to any runner is assumed to reach every workspace. */
static bool can_reach(struct world *world, const struct worker *worker, const struct heap *heap) {
    if (heap->ground == GROUND_CHECKOUT)
        return worker->runner
                   ? worker->runner == heap->runner
                   : !*worker->directory ||
                         path_equal(worker->directory, runner_real_id(world, heap->runner));
    if (heap->ground == GROUND_TMPDIR)
        return has_mounted(worker, heap) && !is_denied(worker, heap);
    return may_have_docker(world, worker) || has_mounted(worker, heap);
}

const struct worker *heap_find_user(const struct heap *heap, struct world *world,
                                    const struct workers *workers) {
    FOR_EACH(worker, workers->items, workers->count)
        if (!worker->is_in_hook && can_reach(world, worker, heap))
            return worker;
    return NULL;
}

static struct used_inode inode_of(const struct statx *status) {
    return (struct used_inode){.device = makedev(status->stx_dev_major, status->stx_dev_minor),
                               .number = status->stx_ino};
}

static int compare_inodes(const void *a, const void *b) {
    const struct used_inode *first = a, *second = b;

    if (first->device != second->device)
        return first->device < second->device ? -1 : 1;
    if (first->number != second->number)
        return first->number < second->number ? -1 : 1;
    return first->is_hooks_folder - second->is_hooks_folder;
}

/* Finds the inode behind a name, following links. No file server is asked, since it may be down. */
static int look_through(int folder_fd, const char *name, struct used_inode *ret) {
    struct statx status;

    if (statx(folder_fd, name, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_INO, &status) < 0)
        return negative_errno();
    *ret = inode_of(&status);
    return 0;
}

static void add_inode(struct uses *uses, int folder_fd, const char *name, bool is_hooks_folder) {
    struct used_inode inode = {0};

    if (look_through(folder_fd, name, &inode) < 0)
        return;
    inode.is_hooks_folder = is_hooks_folder;
    *ARRAY_APPEND(uses->inodes, uses->n_inodes) = inode;
}

/* An overlay names its folders only in its options, as in lowerdir=/a:/b,upperdir=/c. */
static void add_layers(struct uses *uses, const char *options) {
    _cleanup_free_ char *copy = xstrdup(options);

    for (char *rest = copy, *word; (word = strsep(&rest, ",=:"));)
        if (*word == '/')
            add_inode(uses, AT_FDCWD, word, false);
}

static void add_mounts(struct uses *uses, pid_t pid) {
    _cleanup_(mounts_done) struct mounts mounts = {0};

    mounts_read(pid, &mounts);
    FOR_EACH(mount, mounts.items, mounts.count) {
        const struct mount *parent = mounts_find(&mounts, mount->parent_id);

        *ARRAY_APPEND(uses->mounted, uses->n_mounted) = mount_locate(mount, mount->point);
        if (parent)
            *ARRAY_APPEND(uses->mounted, uses->n_mounted) = mount_locate(parent, mount->point);
        if (streq(mount->type, "overlay"))
            add_layers(uses, mount->options);
    }
}

/* Processes with the same mount namespace and root have the same mounts, which are read only once.
 * A process that cannot be compared counts as new. */
static bool has_new_view(json_t *seen, int process_fd) {
    struct used_inode namespace = {0}, root = {0};
    char key[64];

    if (look_through(process_fd, "ns/mnt", &namespace) < 0 ||
        look_through(process_fd, "root", &root) < 0)
        return true;
    PRINT_STRING(key, "%" PRIx64 " %" PRIx64 " %" PRIx64, namespace.number, (uint64_t)root.device,
                 root.number);
    return !json_object_get(seen, key) && json_object_set_new(seen, key, json_true()) == 0;
}

static void add_process(struct uses *uses, pid_t pid, bool is_hook, json_t *seen_views) {
    _cleanup_free_ char *own = xasprintf("%d", pid), *descriptors = xasprintf("%d/fd", pid);
    _cleanup_closedir_ DIR *process = procfs_open_directory(own),
                           *fds = procfs_open_directory(descriptors);

    if (!process)
        return;
    add_inode(uses, dirfd(process), "cwd", is_hook);
    add_inode(uses, dirfd(process), "root", false);
    for (const char *name; fds && (name = directory_next(fds));)
        add_inode(uses, dirfd(fds), name, false);
    if (has_new_view(seen_views, dirfd(process)))
        add_mounts(uses, pid);
}

int uses_load(struct uses *uses, const struct workers *workers) {
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");
    _cleanup_json_ json_t *seen_views = must(json_object());

    if (!proc)
        return negative_errno();
    /* SIGIO would end us if somebody opened a file while has_no_other_user() tests it. */
    signal(SIGIO, SIG_IGN);
    for (struct process process; process_next(proc, &process);)
        if (process.id.pid != getpid())
            add_process(uses, (pid_t)process.id.pid,
                        workers_have_hook(workers, (pid_t)process.id.pid), seen_views);
    if (uses->inodes)
        qsort(uses->inodes, uses->n_inodes, sizeof(*uses->inodes), compare_inodes);
    return file_take_shortage();
}

void uses_done(struct uses *uses) {
    FOR_EACH(location, uses->mounted, uses->n_mounted)
        free(location->path);
    free(uses->mounted);
    free(uses->inodes);
}

bool uses_have_mount(const struct uses *uses, const struct location *folder, const char *name) {
    _cleanup_free_ char *path = path_simplify(xasprintf("%s/%s", folder->path, name));

    FOR_EACH(mounted, uses->mounted, uses->n_mounted)
        if (mounted->device == folder->device && after_prefix(mounted->path, path) &&
            path_is_within(mounted->path, path))
            return true;
    return false;
}

static bool has_inode(const struct uses *uses, const struct statx *status, bool is_hooks_folder) {
    struct used_inode wanted = inode_of(status);

    wanted.is_hooks_folder = is_hooks_folder;
    return uses->inodes &&
           bsearch(&wanted, uses->inodes, uses->n_inodes, sizeof(wanted), compare_inodes);
}

/* The kernel grants F_SETLEASE only if nobody else has the file open or mapped. This finds uses
 * that /proc/PID/fd does not show. Any failure counts as a use. */
static bool has_no_other_user(int folder_fd, const char *name) {
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd >= 0 && fcntl(fd, F_SETLEASE, F_WRLCK) >= 0;
}

/* Tests whether a socket's file has lost its server. Connecting a datagram socket disturbs no
 * server, and gives ECONNREFUSED only if nothing is bound there. */
static bool is_dead_socket(int folder_fd, const char *name) {
    _cleanup_close_ int file_fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC),
                        fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    PRINT_STRING(address.sun_path, "/proc/self/fd/%d", file_fd);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 &&
           errno == ECONNREFUSED;
}

bool uses_have_file(const struct uses *uses, int folder_fd, const char *name,
                    const struct statx *status, bool counts_hooks) {
    if (has_inode(uses, status, false) || (counts_hooks && has_inode(uses, status, true)))
        return true;
    if (S_ISREG(status->stx_mode))
        return !has_no_other_user(folder_fd, name);
    return S_ISSOCK(status->stx_mode) && !is_dead_socket(folder_fd, name);
}
