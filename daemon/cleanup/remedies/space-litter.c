#include "daemon/cleanup/remedies/space-litter.h"

#include <inttypes.h>
#include <stdio.h>

#include "node/storage/history.h"

#define DEPTH_MAX 256
/* An entry that stays may be a huge data set, and is weighed only for `status`, so that walk is cut
 * short. */
#define WEIGHED_FILES_MAX 100000

static bool may_be_cleared(const struct runner *runner) {
    return runner_has_files_swept(runner) && runner_is_tended(runner) && runner->has_credentials;
}

/* Returns until when a finished job, or what it left running, could have made files. */
static uint64_t end_of_writing(const struct job *job) {
    if (job->tidied_wall_usec)
        return job->tidied_wall_usec;
    /* While the worker lives, what a wrapper does after our completed hook is not the job's. */
    if (job->end_ticks == UINT64_MAX)
        return job->over.moment.wall_usec;
    return clock_usec(CLOCK_REALTIME);
}

static void add_recent(struct job_times *times, const struct runner *runner) {
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (job_is_over(job))
            *ARRAY_APPEND(times->past, times->n_past) = (struct past_job){
                .runner = runner,
                .start_wall_usec = job->start_wall_usec,
                .end_wall_usec = end_of_writing(job),
                .worker = job->worker,
                .container_users = job->container_users,
            };
}

/* A record's times are rounded down to the second, so its start is moved a second on, lest the job
 * be credited with an older file. */
static void add_recorded(struct job_times *times, const struct world *world, const json_t *object) {
    _cleanup_record_ struct history_record record = {0};

    history_record_from_json(object, &record);
    uint64_t start_wall_usec = record.start_wall_usec + USEC_PER_SEC;
    FOR_EACH(runner, world->runners, world->n_runners)
        if (start_wall_usec < record.job.end_wall_usec && streq(record.runner, (*runner)->name) &&
            may_be_cleared(*runner))
            *ARRAY_APPEND(times->past, times->n_past) =
                (struct past_job){.runner = *runner,
                                  .start_wall_usec = start_wall_usec,
                                  .end_wall_usec = record.job.end_wall_usec,
                                  .container_users = record.container_users};
}

static int compare_starts(const void *a, const void *b) {
    const struct past_job *first = a, *second = b;

    return (first->start_wall_usec > second->start_wall_usec) -
           (first->start_wall_usec < second->start_wall_usec);
}

void job_times_load(struct job_times *times, const struct remedy_input *input) {
    const struct history_filter filter = {
        .until_wall_usec = UINT64_MAX, .type = RECORD_JOB, .limit = HISTORY_LIMIT_MAX};
    const struct world *world = input->subject.world;
    _cleanup_json_ json_t *history = NULL;
    uint64_t latest_wall_usec = 0;
    const json_t *record;
    size_t i;

    history_read(input->state_dir, &filter, NULL, &history);
    FOR_EACH(runner, world->runners, world->n_runners)
        if (may_be_cleared(*runner))
            add_recent(times, *runner);
    json_array_foreach(json_object_get(history, "records"), i, record)
        add_recorded(times, world, record);
    if (times->past)
        qsort(times->past, times->n_past, sizeof(*times->past), compare_starts);
    FOR_EACH(job, times->past, times->n_past)
        job->latest_end_wall_usec = latest_wall_usec = MAX(latest_wall_usec, job->end_wall_usec);
}

void job_times_done(struct job_times *times) {
    free(times->past);
}

/* Whether the job, or a container of it, could have made a file of that owner on that ground. */
static bool could_write_as(const struct past_job *job, uid_t uid, enum ground ground) {
    /* A runner in a container has temporary folders of its own, so it made nothing in the
     * host's. */
    if ((ground == GROUND_CHECKOUT || !runner_has_own_view(job->runner)) &&
        (uid == job->runner->credentials.uid ||
         (ground == GROUND_SHM && job->runner->settings.cleanup.shm == SHM_ALL)))
        return true;
    FOR_EACH(user, job->container_users.items, job->container_users.count)
        if (user->uid == uid &&
            (ground == GROUND_CHECKOUT || (ground == GROUND_SHM && user->in_shm) ||
             (ground == GROUND_TMP && user->in_tmp)))
            return true;
    return false;
}

/* Counts the jobs that had begun by that time. */
static size_t count_begun(const struct job_times *times, uint64_t wall_usec) {
    size_t low = 0;

    for (size_t high = times->n_past; low < high;) {
        size_t middle = (low + high) / 2;

        if (times->past[middle].start_wall_usec <= wall_usec)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A file that was written to while no job ran is in somebody else's use. A write sets both mtime
 * and ctime, while unpacking an archive may set any mtime, so the earlier of the two counts. */
static bool was_written_outside_jobs(const struct job_times *times, const struct statx *status) {
    uint64_t wall_usec = MIN(statx_usec(status->stx_mtime), statx_usec(status->stx_ctime));
    size_t n_begun = count_begun(times, wall_usec);

    return S_ISREG(status->stx_mode) && wall_usec > statx_guess_birth_usec(status) &&
           (n_begun == 0 || times->past[n_begun - 1].latest_end_wall_usec < wall_usec);
}

/* Finds the finished job that made a file. Returns NULL and sets *ret if the file may go, and
 * otherwise the reason why it stays. If several jobs could have made it, the settings of all their
 * runners must let it go. */
static const char *job_times_find_maker(const struct job_times *times, const struct statx *status,
                                        enum ground ground, const struct past_job **ret) {
    uint64_t born_wall_usec = statx_guess_birth_usec(status);
    const struct past_job *found = NULL;
    bool is_during_job = false;

    for (size_t i = count_begun(times, born_wall_usec);
         i-- > 0 && times->past[i].latest_end_wall_usec >= born_wall_usec;) {
        const struct past_job *job = &times->past[i];

        if (job->end_wall_usec < born_wall_usec)
            continue;
        is_during_job = true;
        if (!could_write_as(job, status->stx_uid, ground))
            continue;
        if (ground != GROUND_CHECKOUT && ground_find_veto(ground, job->runner))
            return ground_find_veto(ground, job->runner);
        if (!found || found->worker.pid == 0)
            found = job;
    }
    *ret = found;
    if (found)
        return was_written_outside_jobs(times, status) ? "it was written to outside a job" : NULL;
    if (is_during_job && ground == GROUND_SHM)
        return "another user made files there; [cleanup] shm = all would let them go";
    return "no finished job made all of it";
}

bool job_times_had_job_at(const struct job_times *times, const struct runner *runner,
                          uint64_t wall_usec) {
    FOR_EACH(job, times->past, times->n_past)
        if (job->runner == runner && job->start_wall_usec <= wall_usec &&
            wall_usec <= job->end_wall_usec)
            return true;
    return false;
}

struct walk {
    struct litter *litter;
    const struct litter_rules *rules;
    bool removes;
    uint64_t n_seen;
};

/* Returns why a file is not ours to remove, or NULL. Both the survey and the removal ask this. */
static const char *find_why_foreign(const struct walk *walk, const struct statx *status,
                                    const struct past_job **ret_maker) {
    const struct litter *litter = walk->litter;
    const struct heap *heap = litter->heap;

    if (statx_is_mount(status))
        return "it is mounted";
    if (kept_paths_have(walk->rules->kept, status))
        return "[cleanup] keep_paths names it, or it holds a runner's or Docker's files";
    /* A checkout may be older than the history, so the runner's own files in it need no job. That
     * does not hold for a file that is older than the checkout, which was moved in. */
    if (heap->ground == GROUND_CHECKOUT && status->stx_uid == heap->runner->credentials.uid &&
        statx_birth_usec(status) >= litter->born_wall_usec)
        return NULL;
    /* A job may have chosen TMPDIR, so root removes only the runner's own files there. */
    if (heap->ground == GROUND_TMPDIR && status->stx_uid != heap->runner->credentials.uid)
        return "another user made files there";
    return job_times_find_maker(walk->rules->times, status, heap->ground, ret_maker);
}

static void weigh(struct litter *litter, const struct statx *status) {
    uint64_t bytes = status->stx_blocks * 512;

    if (S_ISDIR(status->stx_mode)) {
        litter->own.inodes++;
        return;
    }
    litter->n_files++;
    litter->all_bytes += bytes / MAX(status->stx_nlink, 1);
    if (status->stx_nlink > 1) {
        *ARRAY_APPEND(litter->links, litter->n_links) = (struct hard_link){
            .inode = status->stx_ino, .bytes = bytes, .n_names = status->stx_nlink};
        return;
    }
    litter->own.bytes += bytes;
    litter->own.inodes++;
}

/* Judges and weighs one file for the survey. Returns whether the walk should go on below it. */
static bool examine(struct walk *walk, int folder_fd, const char *name, const struct statx *status,
                    unsigned depth) {
    struct litter *litter = walk->litter;
    const struct past_job *maker = NULL;
    /* Our own hooks run in NAME/NAME, which must not keep the checkout. We make that folder
     * anew. */
    bool counts_hooks = litter->heap->ground != GROUND_CHECKOUT || depth != 1;

    if (!litter->why_kept)
        litter->why_kept = find_why_foreign(walk, status, &maker);
    if (!litter->why_kept &&
        uses_have_file(walk->rules->uses, folder_fd, name, status, counts_hooks))
        litter->why_kept = "a process is using it";
    if (depth == 0)
        litter->maker = maker;
    if (statx_is_mount(status))
        return false;
    weigh(litter, status);
    return !litter->why_kept || walk->n_seen++ < WEIGHED_FILES_MAX;
}

/* Opens a folder. Returns NULL if a link, a mount or another folder has taken its place since
 * file_look() gave `status`, since that could lead the walk out of the tree. */
static DIR *enter(int folder_fd, const char *name, const struct statx *status) {
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct statx opened;

    if (fd < 0 || file_look(fd, "", &opened) < 0 || opened.stx_ino != status->stx_ino ||
        statx_is_mount(&opened))
        return NULL;
    DIR *folder = fdopendir(fd);

    if (folder)
        fd = -1;
    return folder;
}

/* The recursion ends at DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */
static void visit(struct walk *walk, int folder_fd, const char *name, unsigned depth) {
    const struct past_job *maker;
    struct statx status;

    if (file_look(folder_fd, name, &status) < 0)
        return;
    /* The removal judges each file again, since a later job could move somebody else's files into
     * the tree meanwhile. */
    if (walk->removes ? find_why_foreign(walk, &status, &maker) != NULL
                      : !examine(walk, folder_fd, name, &status, depth))
        return;

    _cleanup_closedir_ DIR *folder =
        S_ISDIR(status.stx_mode) && depth < DEPTH_MAX ? enter(folder_fd, name, &status) : NULL;
    /* What we cannot see may be something that must stay. */
    if (S_ISDIR(status.stx_mode) && !folder && !walk->litter->why_kept)
        walk->litter->why_kept = "it cannot be read to its end";
    for (const struct dirent *entry;
         folder && walk->n_seen <= WEIGHED_FILES_MAX && (entry = readdir(folder));)
        if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            visit(walk, dirfd(folder), entry->d_name, depth + 1);
    if (walk->removes)
        unlinkat(folder_fd, name, S_ISDIR(status.stx_mode) ? AT_REMOVEDIR : 0);
}

/* NOLINTEND(misc-no-recursion) */

void litter_survey(struct litter *litter, const struct litter_rules *rules) {
    const struct heap *heap = litter->heap;
    struct statx status;

    if (file_look(heap->fd, litter->name, &status) < 0) {
        litter->why_kept = "it is gone";
        return;
    }
    litter->inode = status.stx_ino;
    litter->born_wall_usec = statx_birth_usec(&status);
    if (uses_have_mount(rules->uses, &heap->location, litter->name))
        litter->why_kept = "it is mounted";
    visit(&(struct walk){.litter = litter, .rules = rules}, heap->fd, litter->name, 0);
}

void litter_done(struct litter *litter) {
    free(litter->links);
}

static char *doomed_name(const struct litter *litter) {
    return xasprintf(DOOMED_PREFIX "%" PRIu64, litter->inode);
}

/* A job that waits in its started hook needs NAME/NAME to run its steps in. The folders are made as
 * the runner's user, so that they are its own and a planted link gains a job nothing. */
static void make_empty_checkout(const struct litter *litter) {
    const struct heap *heap = litter->heap;

    if (heap->ground != GROUND_CHECKOUT || after_prefix(litter->name, DOOMED_PREFIX))
        return;
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&heap->runner->credentials);
    _cleanup_free_ char *inner = xasprintf("%s/%s", litter->name, litter->name);

    if (borrowed >= 0 && (mkdirat(heap->fd, litter->name, 0755) >= 0 || errno == EEXIST))
        mkdirat(heap->fd, inner, 0755);
}

int litter_set_aside(struct litter *litter) {
    _cleanup_free_ char *doomed = doomed_name(litter);

    if (renameat(litter->heap->fd, litter->name, litter->heap->fd, doomed) < 0)
        return negative_errno();
    make_empty_checkout(litter);
    return 0;
}

bool litter_remove(struct litter *litter, const struct litter_rules *rules) {
    _cleanup_free_ char *doomed = doomed_name(litter);

    visit(&(struct walk){.litter = litter, .rules = rules, .removes = true}, litter->heap->fd,
          doomed, 0);
    /* The full disk may have had no room for the empty checkout until now. */
    make_empty_checkout(litter);
    return faccessat(litter->heap->fd, doomed, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
}
