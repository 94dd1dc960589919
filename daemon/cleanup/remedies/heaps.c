#include "daemon/cleanup/remedies/heaps.h"

#include "daemon/cleanup/remedies/work-folder.h"
#include "node/world/runner.h"
#include "probes/sysfs.h"

struct search {
    struct heaps heaps;
    dev_t device;
};

/* Takes over `fd`. Several runners may add one folder, which is then cleared if any of them allows
 * it. */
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

/* With no more than the rights of the runner's user, since a job may have chosen it. */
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
        /* Only a runner whose disk is full has its next job wait for us. */
        if (runner_has_full_disk(runner))
            add(&search, GROUND_CHECKOUT, runner, workspace, work_folder_open(&subject));
        if (tmpdir && *tmpdir == '/' && !runner->home->has_own_view)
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

static bool is_denied(const struct worker *worker, const struct heap *heap) {
    struct credentials user;

    if (process_read_credentials((pid_t)worker->id.pid, &user) < 0)
        return false;
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&user);

    return borrowed >= 0 && faccessat(heap->fd, ".", X_OK, AT_EACCESS) < 0 && errno == EACCES;
}

/* With Docker, a job can start a container that has the host's /tmp or /dev/shm. */
static bool may_have_docker(struct world *world, const struct worker *worker) {
    if (!worker->runner)
        return true;
    struct subject subject = subject_of_runner(world, (struct runner *)worker->runner);
    const struct docker_ping_facts *ping = facts_docker_ping(&subject);

    return !ping || ping->outcome.kind != DOCKER_UNUSED;
}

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
