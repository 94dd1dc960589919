/* The remedy for a disk that is so full that its runners would go out.
 *
 * Only here may things go on the evidence of time and user alone: whole entries of the temporary
 * folders, and whole checkouts. So the child works in careful steps. It finds the folders that
 * no running job can reach (space-heaps.h), and surveys each entry in them (space-litter.h). It
 * chooses the least that frees enough, or nothing. It then surveys the chosen entries again, and
 * removes them. */
#include <inttypes.h>

#include "daemon/cleanup/remedies/space-litter.h"
#include "daemon/cleanup/remedies/work-folder.h"
#include "probes/host/disk.h"
#include "probes/sysfs.h"

/* This time moves whenever more may go than before, because a job has ended or waits in its started
 * hook. As the target's number, it has the disk tried again at once. */
static uint64_t last_change_wall_usec(const struct world *world) {
    uint64_t wall_usec = 0;

    FOR_EACH(runner, world->runners, world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs) {
            wall_usec = MAX(wall_usec, MAX(job->over.moment.wall_usec, job->tidied_wall_usec));
            if (job_is_starting(job))
                wall_usec = MAX(wall_usec, job->start_wall_usec);
        }
    return wall_usec;
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    struct subject subject = input->subject;

    FOR_EACH(place, subject.runner->places.items, subject.runner->places.count) {
        subject.place = place;
        struct target *target =
            place_is_full(place, facts_disk(&subject))
                ? targets_add(
                      targets, (struct claim){.proof = "that disk is below [disk] fail_below"},
                      place->path, "finished jobs' files on the disk of %.140s", place->path)
                : NULL;

        if (target) {
            target->number = last_change_wall_usec(subject.world);
            target->place = (size_t)(place - subject.runner->places.items);
        }
    }
}

/* A file with several names. Its space is freed only if none of them stays. */
struct linked_file {
    uint64_t inode, bytes;
    int64_t n_staying;
};

struct tally {
    struct disk_facts disk; /* as it would be after the removals */
    struct linked_file *files;
    size_t n_files;
};

static int compare_files(const void *a, const void *b) {
    const struct linked_file *first = a, *second = b;

    return (first->inode > second->inode) - (first->inode < second->inode);
}

static void list_linked_files(struct tally *tally, struct litter *const *items, size_t count) {
    size_t n_unique = 0;

    FOR_EACH(litter, items, count)
        FOR_EACH(link, (*litter)->links, (*litter)->n_links)
            *ARRAY_APPEND(tally->files, tally->n_files) = (struct linked_file){
                .inode = link->inode, .bytes = link->bytes, .n_staying = (int64_t)link->n_names};
    if (!tally->files)
        return;
    qsort(tally->files, tally->n_files, sizeof(*tally->files), compare_files);
    FOR_EACH(file, tally->files, tally->n_files)
        if (n_unique == 0 || tally->files[n_unique - 1].inode != file->inode)
            tally->files[n_unique++] = *file;
    tally->n_files = n_unique;
}

static void count_room(struct disk_facts *disk, struct amount amount, bool is_freed) {
    disk->free_bytes += is_freed ? amount.bytes : -amount.bytes;
    disk->free_inodes += is_freed ? amount.inodes : -amount.inodes;
}

/* Counts the entry as removed, or with `goes` false takes that back. */
static void mark(struct tally *tally, const struct litter *litter, bool goes) {
    count_room(&tally->disk, litter->own, goes);
    if (!tally->files)
        return;
    FOR_EACH(link, litter->links, litter->n_links) {
        struct linked_file *file =
            bsearch(&(struct linked_file){.inode = link->inode}, tally->files, tally->n_files,
                    sizeof(*file), compare_files);
        bool was_freed = file->n_staying == 0;

        file->n_staying += goes ? -1 : 1;
        if (was_freed || file->n_staying == 0)
            count_room(&tally->disk, (struct amount){.bytes = file->bytes, .inodes = 1},
                       !was_freed);
    }
}

static int compare_turns(const void *a, const void *b, void *lacks_space) {
    const struct litter *first = *(struct litter *const *)a, *second = *(struct litter *const *)b;
    uint64_t x = *(bool *)lacks_space ? first->all_bytes : first->own.inodes + first->n_links,
             y = *(bool *)lacks_space ? second->all_bytes : second->own.inodes + second->n_links;

    /* Temporary entries have a time of 0, which puts them before all checkouts. */
    if (first->used_wall_usec != second->used_wall_usec)
        return first->used_wall_usec < second->used_wall_usec ? -1 : 1;
    return (x < y) - (x > y);
}

/* Chooses what to remove from `items`, which may all go. Moves the chosen to the front and returns
 * their number, which is 0 if even all of them would not lift the disk above its limits.
 *
 * Temporary entries are preferred, the largest first, and then checkouts, the least recently used
 * first. */
static size_t choose_litter(struct litter **items, size_t count, const struct place *place,
                            const struct disk_facts *disk) {
    bool lacks_space =
        limit_is_below(&place->roots_limits.fail_below, disk->free_bytes, disk->total_bytes);
    struct tally tally = {.disk = *disk};
    size_t n_chosen = count;

    if (count == 0)
        return 0;
    qsort_r(items, count, sizeof(struct litter *), compare_turns, &lacks_space);
    list_linked_files(&tally, items, count);
    FOR_EACH(litter, items, count)
        mark(&tally, *litter, true);
    if (place_is_full(place, &tally.disk))
        n_chosen = 0;

    /* Starting with the least preferred, each entry stays if the others still free enough. */
    for (size_t i = n_chosen; i-- > 0;) {
        struct litter *litter = items[i];

        mark(&tally, litter, false);
        if (place_is_full(place, &tally.disk)) {
            mark(&tally, litter, true);
            continue;
        }
        items[i] = items[--n_chosen];
        items[n_chosen] = litter;
    }
    free(tally.files);
    return n_chosen;
}

/* A clearing is one attempt to make room on one disk. */
struct clearing {
    struct world *world;
    const struct place *place;
    struct work *work;
    struct job_times times;
    struct kept_paths kept;
    struct heaps heaps;
    struct litter *found;
    size_t n_found;
};

static void clearing_done(struct clearing *clearing) {
    FOR_EACH(litter, clearing->found, clearing->n_found)
        litter_done(litter);
    free(clearing->found);
    heaps_done(&clearing->heaps);
    kept_paths_done(&clearing->kept);
    job_times_done(&clearing->times);
}

/* Protects our state, the runners' folders and Docker's data. Any of them may lie in /tmp and look
 * like something that a job has made. */
static void keep_what_lasts(struct kept_paths *kept, const struct remedy_input *input) {
    struct world *world = input->subject.world;

    kept_paths_add(kept, input->state_dir);
    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject subject = subject_of_runner(world, *runner);
        _cleanup_free_ char *workspace = runner_workspace(&subject);
        const char *tmpdir = variables_get(&(*runner)->variables, "TMPDIR");

        if (tmpdir && *tmpdir == '/')
            kept_paths_add(kept, tmpdir);
        kept_paths_add(kept, (*runner)->directory);
        kept_paths_add(kept, workspace);
        FOR_EACH(place, (*runner)->places.items, (*runner)->places.count)
            if (place->engines)
                kept_paths_add(kept, place->path);
    }
}

static void add_litter(struct clearing *clearing, const struct heap *heap, const char *name,
                       uint64_t used_wall_usec) {
    struct litter *litter = ARRAY_APPEND(clearing->found, clearing->n_found);

    *litter = (struct litter){.heap = heap, .used_wall_usec = used_wall_usec};
    COPY_STRING(litter->name, name);
}

static void list_heap(struct clearing *clearing, const struct heap *heap) {
    _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", heap->fd);
    _cleanup_closedir_ DIR *top = opendir(path);

    /* In a workspace, this loop takes only the remains of a removal that was cut short. */
    for (const struct dirent *entry; top && (entry = readdir(top));)
        if (heap->ground == GROUND_CHECKOUT
                ? after_prefix(entry->d_name, DOOMED_PREFIX) != NULL
                : !streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            add_litter(clearing, heap, entry->d_name, 0);
    if (heap->ground != GROUND_CHECKOUT)
        return;
    _cleanup_(checkouts_done) struct checkouts checkouts = checkouts_list(heap->runner, heap->fd);

    /* The shape NAME/NAME alone is no proof: a job must have used the folder, or made it. */
    FOR_EACH(checkout, checkouts.items, checkouts.count)
        if (checkout->is_on_record ||
            job_times_had_job_at(&clearing->times, heap->runner, checkout->born_wall_usec))
            add_litter(clearing, heap, checkout->name, MAX(checkout->used_wall_usec, 1));
}

static char *describe(const struct litter *litter) {
    return xasprintf("%s%.190s/%.100s",
                     litter->heap->ground == GROUND_CHECKOUT ? "the checkout " : "",
                     litter->heap->path, litter->name);
}

/* Returns true if a running job could be using the heap, and notes that job for `status`. */
static bool waits_for_job(struct clearing *clearing, const struct heap *heap,
                          const struct workers *workers) {
    const struct worker *worker = heap_find_user(heap, clearing->world, workers);
    struct kept_item item = {.awaits_job = true};

    if (!worker)
        return false;
    COPY_STRING(item.what, heap->path);
    if (worker->runner)
        PRINT_STRING(item.why, "the job on runner %s", worker->runner->name);
    else
        PRINT_STRING(item.why, "the job of the worker with pid %" PRId64, worker->id.pid);
    kept_list_add(&clearing->work->kept, clearing->place, item);
    return true;
}

static void note_kept(struct clearing *clearing, const struct litter *litter, const char *why) {
    struct kept_item item = {.bytes = litter->all_bytes, .n_files = litter->n_files};
    _cleanup_free_ char *what = describe(litter);

    COPY_STRING(item.what, what);
    COPY_STRING(item.why, why);
    COPY_STRING(item.owner, litter->heap->runner ? litter->heap->runner->name : "");
    if (litter->all_bytes > 0 || litter->n_files > 1)
        kept_list_add(&clearing->work->kept, clearing->place, item);
}

static int survey(struct clearing *clearing, const struct kept_paths *named) {
    _cleanup_(workers_done) struct workers workers = {0};
    _cleanup_(uses_done) struct uses uses = {0};
    /* If we cannot tell what is in use, nothing may go. */
    int r = workers_load(&workers, clearing->world) ?: uses_load(&uses, &workers);

    if (r < 0)
        return r;
    FOR_EACH(heap, clearing->heaps.items, clearing->heaps.count) {
        const char *why =
            kept_paths_cover(named, heap->fd) ? "[cleanup] keep_paths names it" : heap->veto;
        struct kept_item item = {0};

        COPY_STRING(item.what, heap->path);
        COPY_STRING(item.why, why ?: "");
        if (*item.why)
            kept_list_add(&clearing->work->kept, clearing->place, item);
        else if (!waits_for_job(clearing, heap, &workers))
            list_heap(clearing, heap);
    }
    FOR_EACH(litter, clearing->found, clearing->n_found)
        litter_survey(litter, &(struct litter_rules){.times = &clearing->times,
                                                     .kept = &clearing->kept,
                                                     .uses = &uses});
    return 0;
}

/* Checks the chosen entries again, since the survey may have taken minutes. If one has been
 * replaced or come into use, or a job has begun that can reach it, none goes. */
static bool may_still_go(struct clearing *clearing, struct litter *const *chosen, size_t count) {
    _cleanup_(workers_done) struct workers before = {0}, after = {0};
    _cleanup_(uses_done) struct uses uses = {0};

    if (workers_load(&before, clearing->world) < 0 || uses_load(&uses, &before) < 0)
        return false;
    FOR_EACH(litter, chosen, count) {
        _cleanup_(litter_done) struct litter again = {.heap = (*litter)->heap};

        COPY_STRING(again.name, (*litter)->name);
        litter_survey(&again, &(struct litter_rules){.times = &clearing->times,
                                                     .kept = &clearing->kept,
                                                     .uses = &uses});
        if (again.why_kept || again.inode != (*litter)->inode)
            return false;
    }
    /* The second survey took time too, so the workers are listed once more, last of all. */
    if (workers_load(&after, clearing->world) < 0)
        return false;
    FOR_EACH(heap, clearing->heaps.items, clearing->heaps.count) {
        bool has_chosen = false;

        FOR_EACH(litter, chosen, count)
            has_chosen |= (*litter)->heap == heap;
        if (has_chosen && waits_for_job(clearing, heap, &after))
            return false;
    }
    return true;
}

static void note_removal(struct work *work, const struct litter *litter, bool is_gone) {
    bool is_checkout = litter->heap->ground == GROUND_CHECKOUT,
         is_last = work->n_notes >= NOTES_MAX - 1;
    struct note *note = work_add_note(work);
    _cleanup_free_ char *what = describe(litter);

    if (!note)
        return;
    COPY_STRING(note->runner, (is_checkout ? litter->heap->runner : litter->maker->runner)->name);
    note->job = is_checkout ? (struct process_id){0} : litter->maker->worker;
    note->proof = is_checkout
                      ? "the disk was below [disk] fail_below, and it was the least recently used"
                      : "the disk was below [disk] fail_below, and a finished job's user made it "
                        "during the job";
    COPY_STRING(note->what, is_last ? "more such files" : what);
    if (!is_gone)
        COPY_STRING(note->outcome, "set aside, but not all of it could be removed");
    else if (is_last)
        COPY_STRING(note->outcome, "removed");
    else
        PRINT_STRING(note->outcome, "%" PRIu64 " file%s of %s removed", litter->n_files,
                     plural(litter->n_files), BYTES(litter->all_bytes));
}

static void remove_all(struct clearing *clearing, struct litter **chosen, size_t count) {
    size_t n_aside = 0;

    FOR_EACH(litter, chosen, count) {
        int r = litter_set_aside(*litter);

        if (r < 0)
            note_kept(clearing, *litter, error_text(r));
        else
            chosen[n_aside++] = *litter;
    }
    /* All chosen entries have lost their names, so a job that starts now cannot come to use
     * them. */
    clearing->work->is_harmless = true;
    FOR_EACH(litter, chosen, n_aside) {
        bool is_gone = litter_remove(
            *litter, &(struct litter_rules){.times = &clearing->times, .kept = &clearing->kept});

        note_removal(clearing->work, *litter, is_gone);
    }
    clearing->work->is_harmless = false;
}

static void clear(struct clearing *clearing, const struct disk_facts *disk) {
    _cleanup_free_ struct litter **free_to_go = NULL;
    size_t count = 0;

    FOR_EACH(litter, clearing->found, clearing->n_found)
        if (litter->why_kept)
            note_kept(clearing, litter, litter->why_kept);
        else
            *ARRAY_APPEND(free_to_go, count) = litter;

    size_t n_chosen = choose_litter(free_to_go, count, clearing->place, disk);
    if (n_chosen > 0) {
        if (may_still_go(clearing, free_to_go, n_chosen))
            remove_all(clearing, free_to_go, n_chosen);
        return;
    }
    FOR_EACH(litter, free_to_go, count)
        note_kept(clearing, *litter, NOT_ENOUGH);
    PRINT_STRING(
        clearing->work->remark, "nothing is removed for %.100s%s", clearing->place->path,
        kept_list_awaits_job(&clearing->work->kept)
            ? " while a job could be using it"
            : ": what finished jobs have left there would not lift it above [disk] fail_below");
}

static int make_room(const struct remedy_input *input, const struct place *place,
                     struct work *work) {
    _cleanup_(clearing_done) struct clearing clearing = {
        .world = input->subject.world, .place = place, .work = work};
    _cleanup_(kept_paths_done) struct kept_paths named = {0};
    _cleanup_close_ int fd = place_open(place);
    struct disk_facts disk;
    struct stat status;

    /* The disk is measured afresh, since somebody may have made room since the plan. */
    if (fd < 0 || fstat(fd, &status) < 0 || place_measure(place, &disk) < 0 ||
        !place_is_full(place, &disk))
        return 0;
    job_times_load(&clearing.times, input);
    kept_paths_load(&named, clearing.world);
    kept_paths_load(&clearing.kept, clearing.world);
    keep_what_lasts(&clearing.kept, input);
    clearing.heaps = heaps_find(clearing.world, status.st_dev);

    int r = survey(&clearing, &named);
    if (r >= 0)
        clear(&clearing, &disk);
    return r;
}

/* No target gets an outcome, so each is tried again for as long as its disk is full. */
static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    int r = sysfs_set_root(input->subject.world->sysroot);

    FOR_EACH(target, targets->items, targets->count)
        r = r ?: make_room(input, &input->subject.runner->places.items[target->place], work);
    return r;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.shm != SHM_NONE || settings->cleanup.tmp ||
           settings->cleanup.checkouts;
}

static void explain(const struct remedy_input *input, const struct place *place,
                    struct kept_list *list) {
    if (!is_on(input->subject.settings))
        kept_list_add(list, place,
                      (struct kept_item){.what = "what jobs left",
                                         .why = "[cleanup] shm, tmp and checkouts are no"});
}

const struct remedy remedy_space = {
    .name = "space",
    .phase = PHASE_BACKGROUND,
    .needs = PROBE_BIT(disk),
    .holds_jobs = true,
    .timeout_usec = USEC_PER_HOUR,
    .by_path = true,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
    .explain = explain,
};
