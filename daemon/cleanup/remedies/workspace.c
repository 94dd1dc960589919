#include "daemon/cleanup/remedies/workspace.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <sys/resource.h>
#include <sys/xattr.h>

#include "daemon/cleanup/remedies/kept-paths.h"
#include "daemon/cleanup/remedies/remedy.h"
#include "daemon/cleanup/remedies/work-folder.h"

#define PROOF "they were made or changed in its workspace during the job"
#define WHAT "other users' files in the workspace"
#define ACCESS_LIST "system.posix_acl_access"

/* The walk's memory and descriptors are bounded, whatever tree a job has built. */
#define CHUNK_BYTES 8192
#define QUEUE_LENGTH 32
#define DEPTH_MAX 256
#define HELPERS_MAX 7

/* Up to this many entries, the walk uses no threads and the hook waits for all of it. */
#define SMALL_TREE 1000
/* The longest tick of the clock that dates files. */
#define TICK_USEC (10 * USEC_PER_MSEC)

/* The terms of one handback. */
struct handback {
    const struct credentials *user;
    const struct checkouts *checkouts;
    const struct kept_paths *kept;
    /* An entry is given only if it was last changed in one of these periods. */
    struct period {
        uint64_t from_wall_usec, to_wall_usec;
        bool is_job; /* false for the period that an operator's request adds */
    } periods[RECORDED_JOBS_KEPT + 1];
    size_t n_periods;
    bool dry_run;
    atomic_bool *unhurried; /* set while a long walk has found nothing to do */
    struct handback_result *result;
};

/* What to do with one entry. A ruling with nothing set passes the entry by in silence. */
struct ruling {
    bool give;
    bool enter;       /* only for a folder */
    const char *left; /* why a foreign entry that has changed is not given; or NULL */
};

static const struct period *find_period(const struct handback *handback, uint64_t wall_usec) {
    FOR_EACH(period, handback->periods, handback->n_periods)
        if (wall_usec >= period->from_wall_usec && wall_usec <= period->to_wall_usec)
            return period;
    return NULL;
}

/* An access control list can deny the runner a file that the mode seems to allow. The call takes no
 * descriptor of a folder, and a path through /proc costs as much as the chown. So each thread moves
 * its working directory. */
static bool has_access_list(int fd, const char *name) {
    char path[32];

    if (*name)
        return fchdir(fd) < 0 || lgetxattr(name, ACCESS_LIST, NULL, 0) > 0;
    PRINT_STRING(path, "/proc/self/fd/%d", fd);
    return getxattr(path, ACCESS_LIST, NULL, 0) > 0;
}

static bool mode_allows(const struct credentials *user, const struct statx *status,
                        unsigned wanted) {
    unsigned mode =
        credentials_have_group(user, status->stx_gid) ? status->stx_mode >> 3U : status->stx_mode;

    return (mode & wanted) == wanted;
}

/* Decides what may be done with an entry. `fd` and `name` are as for file_look(), which gave
 * `status`. */
static struct ruling handback_rule(const struct handback *handback, int fd, const char *name,
                                   const struct statx *status) {
    bool is_folder = S_ISDIR(status->stx_mode);

    /* A mount brings in files from outside the workspace, and kept paths are the operator's. */
    if (statx_is_mount(status) || kept_paths_have(handback->kept, status))
        return (struct ruling){0};
    if (status->stx_uid == handback->user->uid)
        return (struct ruling){.enter = is_folder};

    /* Moving an entry sets its time of change but not its birth. So only the birth tells what a job
     * has made from what it has moved in. */
    const struct period *changed = find_period(handback, statx_usec(status->stx_ctime));
    bool is_new = changed && changed->is_job && statx_birth_usec(status) >= changed->from_wall_usec;

    /* A file that no job has touched is no leftover. An untouched folder may still hold some. */
    if (!changed && !is_folder)
        return (struct ruling){0};
    bool is_open = mode_allows(handback->user, status, is_folder ? S_IROTH | S_IXOTH : S_IROTH) &&
                   (is_new || !has_access_list(fd, name));

    /* Giving or entering an old, closed folder would open somebody's private files to the job. */
    if (is_folder && !is_open && !is_new)
        return (struct ruling){.left = changed ? "it is closed to the runner, and no job made it"
                                               : NULL};
    if (is_folder)
        return (struct ruling){.give = changed, .enter = true};
    /* Owning a device node, a socket or a FIFO would give the job access to what is behind it. */
    if (!S_ISREG(status->stx_mode) && !S_ISLNK(status->stx_mode))
        return (struct ruling){.left = "it is no plain file"};
    /* A hard link shares its owner with a file that may be anywhere on the disk. */
    if (status->stx_nlink != 1)
        return (struct ruling){.left = "it has another name, which may be elsewhere"};
    /* An unreadable file may be a secret. The runner can remove it once it owns the folder. */
    return (struct ruling){.give = is_open, .left = is_open ? NULL : "the runner cannot read it"};
}

/* At the top of the workspace, only checkouts and the runner's own folders are handed back. Any
 * other folder there may be the operator's. */
static bool handback_covers(const struct handback *handback, const char *name) {
    FOR_EACH(checkout, handback->checkouts->items, handback->checkouts->count)
        if (streq(checkout->name, name))
            return true;
    return work_folder_is_runners_own(name);
}

/* Docker makes these folders as root when the runner asks it to mount them. They are given back
 * too, but not reported, since no job left them. */
static bool handback_is_mount_point(const char *path) {
    return !*path || work_folder_is_runners_own(path) || streq(path, "_temp/_github_home") ||
           streq(path, "_temp/_github_workflow");
}

struct folder {
    int fd;
    unsigned depth;
    char *path;   /* relative to the workspace */
    uint32_t uid; /* the owner before the handback */
    atomic_uint references;
    /* A due folder is given after its entries. After a crash, the next walk thus still finds it as
     * it was, and goes on inside. */
    bool is_due;
    /* Only root can change a sealed folder, so no job can swap an entry between our look and our
     * chown. */
    bool is_sealed;
};

/* A batch of one folder's entries, as the kernel lists them. Threads share the work by chunks. */
struct chunk {
    struct folder *folder;
    size_t size;
    alignas(struct dirent64) char entries[CHUNK_BYTES];
};

struct walk {
    const struct handback *handback;
    atomic_uint_fast64_t n_seen;
    atomic_bool found_foreign, has_helpers;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct chunk *queue[QUEUE_LENGTH];
    size_t n_queued, n_busy;
    pthread_t helpers[HELPERS_MAX];
    size_t n_helpers;
};

static void walk_folder(struct walk *walk, int path_fd, const struct statx *status,
                        struct folder found);

static void note_error(struct walk *walk, int error) {
    /* An entry that has vanished needs no handback. */
    if (error != -ENOENT)
        atomic_compare_exchange_strong(&walk->handback->result->error, &(int){0}, error);
}

/* Changes the owner of the entry itself, and never of what a symbolic link points to. */
static void give(struct walk *walk, int fd, const char *name, bool is_leftover) {
    const struct handback *handback = walk->handback;

    if (!handback->dry_run && fchownat(fd, name, handback->user->uid, handback->user->gid,
                                       AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        note_error(walk, negative_errno());
    else
        handback->result->n_given += is_leftover;
}

static char *path_in(const struct folder *folder, const char *name) {
    return xasprintf("%s%s%s", folder->path, *folder->path ? "/" : "", name);
}

/* Lists an entry that is left, or is about to be given. An entry that goes with its folder is not
 * listed by itself. */
static void note_ruling(struct walk *walk, const struct folder *folder, const char *name,
                        const struct statx *status, struct ruling ruling) {
    struct handback_result *result = walk->handback->result;

    if (ruling.give && !walk->found_foreign) {
        walk->found_foreign = true;
        *walk->handback->unhurried = false;
    }
    result->n_left += ruling.left != NULL;
    if (!ruling.left && (!ruling.give || (folder->is_due && folder->uid == status->stx_uid &&
                                          !handback_is_mount_point(folder->path))))
        return;
    _cleanup_free_ char *path = path_in(folder, name);
    size_t index = handback_is_mount_point(path) && ruling.give ? SIZE_MAX : result->n_paths++;

    if (index < HANDBACK_PATHS_MAX) {
        COPY_STRING(result->paths[index].path, path);
        result->paths[index].uid = status->stx_uid;
        result->paths[index].left = ruling.left;
    }
}

/* The recursion ends at DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */

/* Visits an entry through a descriptor, so that a job cannot swap it between the look and the
 * chown.
 *
 * A job could also drop a hard link just after we have opened it, so that an outside file seems to
 * have one name. Only the time of change shows that, so a file that has changed since the open
 * gives -EAGAIN. */
static int visit_safely(struct walk *walk, const struct folder *folder, const char *name) {
    uint64_t opened_usec = clock_usec(CLOCK_REALTIME_COARSE);
    _cleanup_close_ int fd = openat(folder->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct statx status = {0};
    int r = fd < 0 ? negative_errno() : file_look(fd, "", &status);

    if (r < 0)
        return r;
    struct ruling ruling = handback_rule(walk->handback, fd, "", &status);

    if (ruling.give && !ruling.enter && statx_usec(status.stx_ctime) >= opened_usec)
        return -EAGAIN;
    note_ruling(walk, folder, name, &status, ruling);
    if (ruling.enter)
        walk_folder(walk, fd, &status,
                    (struct folder){.depth = folder->depth + 1,
                                    .path = path_in(folder, name),
                                    .is_due = ruling.give});
    else if (ruling.give)
        give(walk, fd, "", true);
    return 0;
}

/* Going by name is faster, and is safe if nothing is to be done or the folder is sealed. Returns
 * -EAGAIN for any other entry. */
static int visit_by_name(struct walk *walk, const struct folder *folder, const char *name) {
    struct statx status;
    int r = file_look(folder->fd, name, &status);

    if (r < 0)
        return r;
    struct ruling ruling = handback_rule(walk->handback, folder->fd, name, &status);

    if (ruling.enter || (ruling.give && !folder->is_sealed))
        return -EAGAIN;
    note_ruling(walk, folder, name, &status, ruling);
    if (ruling.give)
        give(walk, folder->fd, name, true);
    return 0;
}

static int visit(struct walk *walk, const struct folder *folder, const char *name) {
    if (folder->depth == 0 && !handback_covers(walk->handback, name))
        return 0;

    /* Most entries of a due folder are due too, so unless it is sealed a look by name is wasted. */
    int r = folder->is_due && !folder->is_sealed ? -EAGAIN : visit_by_name(walk, folder, name);
    if (r == -EAGAIN)
        r = visit_safely(walk, folder, name);
    if (r != -EAGAIN)
        return r;
    sleep_usec(TICK_USEC);
    return visit_safely(walk, folder, name);
}

/* Drops a reference. The last one goes when all of the folder's own entries have been visited. */
static void release(struct walk *walk, struct folder *folder) {
    if (--folder->references > 0)
        return;
    if (folder->is_due)
        give(walk, folder->fd, "", !handback_is_mount_point(folder->path));
    close(folder->fd);
    free(folder->path);
    free(folder);
}

static void work_on(struct walk *walk, struct chunk *chunk) {
    for (size_t at = 0; at < chunk->size;) {
        const struct dirent64 *entry = (const struct dirent64 *)(chunk->entries + at);
        int r = streq(entry->d_name, ".") || streq(entry->d_name, "..")
                    ? 0
                    : visit(walk, chunk->folder, entry->d_name);

        if (r < 0)
            note_error(walk, r);
        at += entry->d_reclen;
    }
    release(walk, chunk->folder);
    free(chunk);
}

/* Takes chunks until the queue is empty and no thread is at work that could add to it. */
static void *help(void *userdata) {
    struct walk *walk = userdata;

    pthread_mutex_lock(&walk->lock);
    while (walk->n_queued > 0 || walk->n_busy > 0) {
        if (walk->n_queued == 0) {
            pthread_cond_wait(&walk->changed, &walk->lock);
            continue;
        }

        struct chunk *chunk = walk->queue[--walk->n_queued];
        walk->n_busy++;
        pthread_mutex_unlock(&walk->lock);
        work_on(walk, chunk);
        pthread_mutex_lock(&walk->lock);
        walk->n_busy--;
    }
    pthread_cond_broadcast(&walk->changed);
    pthread_mutex_unlock(&walk->lock);
    return NULL;
}

/* has_access_list() needs a working directory that no other thread moves. */
static void *run_helper(void *walk) {
    return unshare(CLONE_FS) < 0 ? NULL : help(walk);
}

/* Looking at each file first makes the walk slower than chown -R, so a large tree gets threads. */
static void start_helpers(struct walk *walk) {
    cpu_set_t cpus;
    int count = sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ? 0 : CPU_COUNT(&cpus) - 1;

    *walk->handback->unhurried = !walk->found_foreign;
    walk->has_helpers = true;
    /* A lower priority keeps the threads from delaying hooks. */
    setpriority(PRIO_PROCESS, 0, 10);
    while (walk->n_helpers < (size_t)MIN(count, HELPERS_MAX) &&
           pthread_create(&walk->helpers[walk->n_helpers], NULL, run_helper, walk) == 0)
        walk->n_helpers++;
}

/* Queues a chunk for the threads, or works on it here if there are none or the queue is full. */
static void hand_out(struct walk *walk, struct chunk *chunk) {
    for (size_t at = 0; !walk->has_helpers && at < chunk->size; walk->n_seen++)
        at += ((const struct dirent64 *)(chunk->entries + at))->d_reclen;
    if (!walk->has_helpers && walk->n_seen > SMALL_TREE)
        start_helpers(walk);

    pthread_mutex_lock(&walk->lock);
    if (walk->has_helpers && walk->n_queued < QUEUE_LENGTH) {
        walk->queue[walk->n_queued++] = TAKE_PTR(chunk);
        pthread_cond_signal(&walk->changed);
    }
    pthread_mutex_unlock(&walk->lock);
    if (chunk)
        work_on(walk, chunk);
}

/* Takes over the path in `found`. */
static void walk_folder(struct walk *walk, int path_fd, const struct statx *status,
                        struct folder found) {
    int fd =
        found.depth > DEPTH_MAX ? -1 : openat(path_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        note_error(walk, found.depth > DEPTH_MAX ? -ENAMETOOLONG : negative_errno());
        free(found.path);
        return;
    }

    struct folder *folder = xcalloc(1, sizeof(*folder));
    *folder = (struct folder){.fd = fd,
                              .depth = found.depth,
                              .path = found.path,
                              .uid = status->stx_uid,
                              .references = 1,
                              .is_due = found.is_due};
    folder->is_sealed = status->stx_uid == 0 && !(status->stx_mode & (S_IWGRP | S_IWOTH));
    for (ssize_t size = 1; size > 0;) {
        _cleanup_free_ struct chunk *chunk = must(malloc(sizeof(*chunk)));

        size = getdents64(fd, chunk->entries, sizeof(chunk->entries));
        if (size < 0)
            note_error(walk, negative_errno());
        if (size <= 0)
            continue;
        chunk->folder = folder;
        chunk->size = (size_t)size;
        folder->references++;
        hand_out(walk, TAKE_PTR(chunk));
    }
    release(walk, folder);
}

/* NOLINTEND(misc-no-recursion) */

/* `work_fd` may be an O_PATH descriptor. */
static int handback_run(const struct handback *handback, int work_fd) {
    struct walk walk = {.handback = handback,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER,
                        .n_busy = 1};
    struct statx status;
    int r = file_look(work_fd, "", &status);

    if (r < 0)
        return r;
    /* Before Linux 5.8, statx() does not show mounts, so the walk could not stay out of them. */
    if (!(status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT))
        return -ENOSYS;
    if (kept_paths_cover(handback->kept, work_fd))
        return 0;

    /* The workspace itself may be a mount, which work_folder_open() has accepted. */
    status.stx_attributes = 0;
    walk_folder(&walk, work_fd, &status,
                (struct folder){.path = xstrdup(""),
                                .is_due = handback_rule(handback, work_fd, "", &status).give});

    pthread_mutex_lock(&walk.lock);
    walk.n_busy--;
    pthread_mutex_unlock(&walk.lock);
    help(&walk);
    FOR_EACH(helper, walk.helpers, walk.n_helpers)
        pthread_join(*helper, NULL);
    return handback->result->error;
}

/* What has changed after this time may be a live job's, and is not touched. A job that still waits
 * for its started hook has run no container, while the last job's may still be writing, so such a
 * job sets no limit. */
static uint64_t cutoff_wall_usec(const struct runner *runner) {
    const struct job *live = runner->n_jobs > 0 && !job_is_over(runner->jobs) ? runner->jobs : NULL;

    if (live && live->admitted_wall_usec)
        return live->admitted_wall_usec;
    return live && !variables_get(&runner->variables, HOOK_STARTED_VARIABLE)
               ? live->start_wall_usec
               : clock_usec(CLOCK_REALTIME);
}

int workspace_hand_back(const struct subject *subject, bool on_request, bool dry_run,
                        atomic_bool *unhurried, struct handback_result *result) {
    const struct runner *runner = subject->runner;
    _cleanup_close_ int fd = work_folder_open(subject);

    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;

    _cleanup_(checkouts_done) struct checkouts checkouts = checkouts_list(runner, fd);
    _cleanup_(kept_paths_done) struct kept_paths kept = {0};
    struct handback handback = {.user = &runner->credentials,
                                .checkouts = &checkouts,
                                .kept = &kept,
                                .dry_run = dry_run,
                                .unhurried = unhurried,
                                .result = result};
    uint64_t cutoff = cutoff_wall_usec(runner);

    kept_paths_load(&kept, subject->world);
    FOR_EACH(job, runner->jobs, runner->n_jobs)
        /* What jobs left in observe mode waits for the operator's request. */
        if (job_is_over(job) && (on_request || !job->was_observed) &&
            handback.n_periods < RECORDED_JOBS_KEPT)
            handback.periods[handback.n_periods++] =
                (struct period){.from_wall_usec = job->start_wall_usec,
                                .to_wall_usec = MIN(job->tidied_wall_usec ?: cutoff, cutoff),
                                .is_job = true};
    if (on_request)
        handback.periods[handback.n_periods++] = (struct period){.to_wall_usec = cutoff};

    _cleanup_close_ int home = open(".", O_PATH | O_CLOEXEC);
    int r = home < 0 ? negative_errno() : handback_run(&handback, fd);
    return home >= 0 && fchdir(home) < 0 ? negative_errno() : r;
}

const char *workspace_obstacle(int error) {
    if (error == -ENOSYS)
        return "that needs Linux 5.8";
    if (error == -EXDEV)
        return "it is a link, or not the runner's own; give its real path as [runner] workspace";
    return NULL;
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct workspace_facts *seen = facts_workspace(&input->subject);
    const struct runner *runner = input->subject.runner;
    struct claim claim = {.kind = CLAIM_FINISHED, .runner = runner, .proof = PROOF};
    char id[64];

    FOR_EACH(job, runner->jobs, runner->n_jobs)
        if (!claim.job && job_is_over(job))
            claim.job = job;
    if (!claim.job || (input->may_act && claim.job->was_observed) || !runner->has_credentials ||
        runner->credentials.uid == 0)
        return;

    PRINT_STRING(id, "after %" PRIu64, claim.job->over.moment.wall_usec);
    /* The probe looks at only part of the tree, so where we may act we walk it after every job. In
     * observe mode, only what the probe has seen is reported. */
    if (input->may_act || (seen && seen->changed_wall_usec >= claim.job->start_wall_usec &&
                           seen->changed_wall_usec <= (claim.job->tidied_wall_usec ?: UINT64_MAX)))
        targets_add(targets, claim, id, WHAT);
}

static void add_notes(const struct subject *subject, const struct handback_result *result,
                      struct work *work) {
    _cleanup_free_ char *workspace = runner_workspace(subject);

    FOR_EACH(entry, result->paths, MIN(result->n_paths, HANDBACK_PATHS_MAX)) {
        struct note *note = work_add_note(work);

        PRINT_STRING(note->what, "%s/%s of uid %u", workspace, entry->path, entry->uid);
        PRINT_STRING(note->outcome, "%s%s", entry->left ? "left, since " : "given to the runner",
                     entry->left ?: "");
    }
}

static void sum_up(const struct handback_result *result, int error, struct outcome *outcome) {
    uint64_t n_given = result->n_given, n_left = result->n_left;
    _cleanup_text_ struct text text = {0};
    const struct handback_path *example = NULL;

    FOR_EACH(entry, result->paths, MIN(result->n_paths, HANDBACK_PATHS_MAX))
        if (!example && !entry->left)
            example = entry;
    text_addf(&text, "%" PRIu64 " given back", n_given);
    if (example)
        text_addf(&text, ", such as %.100s of uid %u", example->path, example->uid);
    if (n_left > 0)
        text_addf(&text, ", and %" PRIu64 " left as they are", n_left);

    if (error < 0)
        outcome_set(outcome, OUTCOME_FAILED, "%s; not all: %s", text.data, error_text(error));
    else if (n_given > 0)
        outcome_set(outcome, OUTCOME_CLEANED, "%s", text.data);
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    _cleanup_free_ struct handback_result *result = xcalloc(1, sizeof(*result));
    int r = workspace_hand_back(&input->subject, false, false, &work->unhurried, result);

    work->outcomes->kind = OUTCOME_NEEDLESS;
    add_notes(&input->subject, result, work);
    if (workspace_obstacle(r))
        PRINT_STRING(work->remark, "the workspace is not given back: %s", workspace_obstacle(r));
    else
        sum_up(result, r, work->outcomes);
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.workspace;
}

const struct remedy remedy_workspace = {
    .name = "workspace",
    .phase = PHASE_TIDY,
    .needs = PROBE_BIT(workspace),
    .timeout_usec = USEC_PER_HOUR,
    .by_path = true,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
