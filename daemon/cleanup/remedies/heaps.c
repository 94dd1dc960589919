#include "daemon/cleanup/remedies/heaps.h"

#include "probes/sysfs.h"

struct search {
    struct heaps heaps;
    dev_t device;
    const struct kept_paths *kept;
};

static bool is_same_folder(int fd, const struct stat *wanted) {
    struct stat status;

    return fstat(fd, &status) >= 0 && status.st_ino == wanted->st_ino;
}

/* Takes over `fd`. */
static void add(struct search *search, struct heap heap, const char *path, int fd) {
    struct stat status;
    bool is_wanted = fd >= 0 && fstat(fd, &status) >= 0 && status.st_dev == search->device &&
                     !kept_paths_cover(search->kept, fd);

    FOR_EACH(known, search->heaps.items, search->heaps.count)
        is_wanted = is_wanted && !is_same_folder(known->fd, &status);
    if (!is_wanted) {
        closep(&fd);
        return;
    }
    heap.path = xstrdup(path);
    heap.fd = fd;
    *ARRAY_APPEND(search->heaps.items, search->heaps.count) = heap;
}

static void add_checkouts(struct search *search, const struct subject *subject,
                          const struct job_times *times) {
    const struct account_facts *account = facts_account(subject);
    const struct runner *runner = subject->runner;

    /* Only a runner whose disk is full has its next job wait for us. */
    if (!runner->settings.cleanup.checkouts || !account || !runner_has_full_disk(runner) ||
        job_times_has_live_job(times, account->real_directory))
        return;
    _cleanup_close_ int work_fd = work_folder_open(subject);
    _cleanup_(checkouts_done) struct checkouts checkouts = checkouts_list(runner, work_fd);
    _cleanup_free_ char *workspace = runner_workspace(subject);

    FOR_EACH(checkout, checkouts.items, checkouts.count) {
        _cleanup_free_ char *path = xasprintf("%s/%s", workspace, checkout->name);

        if (checkout->is_on_record || job_times_had_job_at(times, runner, checkout->born_wall_usec))
            add(search, (struct heap){GROUND_CHECKOUT, .runner = runner, .checkout = *checkout},
                path,
                openat(work_fd, checkout->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    }
}

static int compare_turns(const void *a, const void *b) {
    const struct heap *first = a, *second = b;
    uint64_t x = first->checkout.used_wall_usec, y = second->checkout.used_wall_usec;

    return (int)first->ground - (int)second->ground ?: (x > y) - (x < y);
}

struct heaps heaps_find(struct world *world, dev_t device, const struct job_times *times,
                        const struct kept_paths *kept) {
    struct search search = {.device = device, .kept = kept};

    add(&search, (struct heap){GROUND_SHM}, SHM_PATH, sysfs_open(O_PATH | O_DIRECTORY, SHM_PATH));

    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject subject = subject_of_runner(world, *runner);
        bool runner_clears_tmp = (*runner)->settings.cleanup.tmp;
        const char *own = variables_get(&(*runner)->variables, "TMPDIR");

        if (!runner_has_files_swept(*runner) || !runner_is_tended(*runner) ||
            !(*runner)->has_credentials)
            continue;
        if (runner_clears_tmp)
            add(&search, (struct heap){GROUND_TMP}, "/tmp",
                open("/tmp", O_PATH | O_DIRECTORY | O_CLOEXEC));
        if (runner_clears_tmp && own && *own == '/' && !(*runner)->home->has_own_view) {
            /* With no more than its user's rights, since a job may have chosen it. */
            _cleanup_(credentials_return) int borrowed =
                credentials_borrow(&(*runner)->credentials);

            if (borrowed >= 0 && faccessat(AT_FDCWD, own, W_OK, AT_EACCESS) == 0)
                add(&search, (struct heap){GROUND_TMPDIR, .runner = *runner}, own,
                    open(own, O_PATH | O_DIRECTORY | O_CLOEXEC));
        }
        add_checkouts(&search, &subject, times);
    }
    if (search.heaps.items)
        qsort(search.heaps.items, search.heaps.count, sizeof(struct heap), compare_turns);
    return search.heaps;
}

void heaps_done(struct heaps *heaps) {
    FOR_EACH(heap, heaps->items, heaps->count) {
        free(heap->path);
        close(heap->fd);
    }
    free(heaps->items);
}
