/* Makes room on a disk that is so full that its runners would go out.
 *
 * Only here may things go on time and user alone: finished jobs' temporary files, the largest
 * first, and then idle runners' checkouts. All is weighed first, so that nothing goes in vain. */
#include <inttypes.h>

#include "daemon/cleanup/remedies/heaps.h"
#include "daemon/cleanup/remedies/litter.h"
#include "probes/disk.h"
#include "probes/sysfs.h"

#define SIZE_CLASSES 64

static void plan(const struct remedy_input *input, struct targets *targets) {
    struct subject subject = input->subject;
    uint64_t last_end_wall_usec = 0;

    /* Whenever a job has ended, there may be more that can go. */
    FOR_EACH(runner, subject.world->runners, subject.world->n_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            last_end_wall_usec =
                MAX(last_end_wall_usec, MAX(job->over.moment.wall_usec, job->tidied_wall_usec));

    FOR_EACH(place, subject.runner->places.items, subject.runner->places.count) {
        subject.place = place;
        struct target *target =
            place_is_full(place, facts_disk(&subject))
                ? targets_add(
                      targets, (struct claim){.proof = "that disk is below [disk] fail_below"},
                      place->path, "finished jobs' files on the disk of %.140s", place->path)
                : NULL;

        if (target) {
            target->number = last_end_wall_usec;
            target->place = (size_t)(place - subject.runner->places.items);
        }
    }
}

struct amount {
    uint64_t bytes, count;
};

struct clearing {
    const struct place *place;
    struct disk_facts disk; /* by our own count, since some filesystems free space late */
    const struct job_times *times;
    const struct kept_paths *kept;
    struct work *work;

    const struct heap *heap;
    const struct past_job *maker; /* of the entry at hand */
    struct amount weights[SIZE_CLASSES], checkouts_weight;
    unsigned lowest_class; /* of the temporary files that go in this walk */

    struct note *note; /* for the entries under one name */
    struct amount noted;
};

static unsigned size_class(const struct statx *status) {
    return litter_bytes(status) ? 64 - (unsigned)__builtin_clzll(litter_bytes(status) >> 1 | 1) : 0;
}

static void add_to_disk(struct disk_facts *disk, struct amount amount) {
    disk->free_bytes += amount.bytes;
    disk->free_inodes += amount.count;
}

static struct amount amount_of(const struct statx *status) {
    return (struct amount){litter_bytes(status),
                           S_ISDIR(status->stx_mode) || status->stx_nlink == 1};
}

static void add_amount(struct amount *sum, struct amount amount) {
    sum->bytes += amount.bytes;
    sum->count += amount.count;
}

static bool may_go(const struct statx *status, void *userdata) {
    struct clearing *clearing = userdata;
    const struct heap *heap = clearing->heap;

    clearing->maker = job_times_find_maker(clearing->times, status, heap->ground, heap->runner);
    if (heap->ground != GROUND_CHECKOUT)
        return clearing->maker && !job_times_may_be_live(clearing->times, status);
    /* What is older than the checkout has been moved into it. */
    return clearing->maker || (status->stx_uid == heap->runner->credentials.uid &&
                               statx_birth_usec(status) >= heap->checkout.born_wall_usec);
}

static bool weigh(const struct statx *status, const char *top, void *userdata) {
    struct clearing *clearing = userdata;

    add_amount(clearing->heap->ground == GROUND_CHECKOUT ? &clearing->checkouts_weight
                                                         : &clearing->weights[size_class(status)],
               amount_of(status));
    return false;
}

static char *describe(const struct heap *heap, const char *top) {
    return heap->ground == GROUND_CHECKOUT ? xasprintf("the checkout %.190s", heap->path)
                                           : xasprintf("%.100s/%.100s", heap->path, top);
}

/* Half a checkout is of no use to anyone. A temporary folder goes only with its files. */
static bool is_needed(const struct statx *status, const char *top, void *userdata) {
    const struct clearing *clearing = userdata;

    if (clearing->heap->ground == GROUND_CHECKOUT)
        return true;
    if (S_ISDIR(status->stx_mode) && clearing->note) {
        _cleanup_free_ char *what = describe(clearing->heap, top);

        if (streq(what, clearing->note->what))
            return true;
    }
    return size_class(status) >= clearing->lowest_class &&
           place_is_full(clearing->place, &clearing->disk);
}

static void note_removal(const struct statx *status, const char *top, void *userdata) {
    struct clearing *clearing = userdata;
    _cleanup_free_ char *what = describe(clearing->heap, top);
    bool is_checkout = clearing->heap->ground == GROUND_CHECKOUT;

    add_to_disk(&clearing->disk, amount_of(status));
    if (!clearing->note ||
        (!streq(what, clearing->note->what) && clearing->work->n_notes < NOTES_MAX)) {
        /* The last note stands for all that have none of their own. */
        clearing->note = work_add_note(clearing->work) ?: &clearing->work->notes[NOTES_MAX - 1];
        clearing->noted = (struct amount){0};
        COPY_STRING(clearing->note->what,
                    clearing->work->n_notes < NOTES_MAX ? what : "more such files");
        COPY_STRING(clearing->note->runner,
                    (is_checkout ? clearing->heap->runner : clearing->maker->runner)->name);
        clearing->note->job = clearing->maker ? clearing->maker->worker : (struct process_id){0};
        clearing->note->proof =
            is_checkout ? "the disk was below [disk] fail_below, and it was the least recently used"
                        : "the disk was below [disk] fail_below, and a finished job's user made it "
                          "during the job";
    }
    add_amount(&clearing->noted, (struct amount){litter_bytes(status), !S_ISDIR(status->stx_mode)});
    PRINT_STRING(clearing->note->outcome, "%" PRIu64 " file%s of %s removed", clearing->noted.count,
                 plural(clearing->noted.count), BYTES(clearing->noted.bytes));
}

static void walk(struct clearing *clearing, const struct heap *heap, bool removes) {
    clearing->heap = heap;
    /* A job that waits in its started hook has its working folder there already. */
    litter_walk(&(struct litter_walk){clearing->kept, may_go, removes ? is_needed : weigh,
                                      note_removal,
                                      heap->ground == GROUND_CHECKOUT ? heap->checkout.name : NULL,
                                      clearing},
                heap->fd);
}

static void remove_temporary(struct clearing *clearing, const struct heaps *heaps,
                             unsigned lowest_class) {
    clearing->lowest_class = lowest_class;
    FOR_EACH(heap, heaps->items, heaps->count)
        if (heap->ground != GROUND_CHECKOUT && place_is_full(clearing->place, &clearing->disk))
            walk(clearing, heap, true);
}

/* Returns whether there is enough to remove. */
static bool clear(struct clearing *clearing, const struct heaps *heaps) {
    struct disk_facts after = clearing->disk;
    unsigned lowest_class = SIZE_CLASSES;

    FOR_EACH(heap, heaps->items, heaps->count)
        walk(clearing, heap, false);
    while (lowest_class > 0 && place_is_full(clearing->place, &after))
        add_to_disk(&after, clearing->weights[--lowest_class]);
    add_to_disk(&after, clearing->checkouts_weight);
    if (place_is_full(clearing->place, &after))
        return false;

    /* All of the larger classes are needed, and of the last only some. */
    remove_temporary(clearing, heaps, lowest_class + 1);
    remove_temporary(clearing, heaps, lowest_class);
    FOR_EACH(heap, heaps->items, heaps->count)
        if (heap->ground == GROUND_CHECKOUT && place_is_full(clearing->place, &clearing->disk))
            walk(clearing, heap, true);
    return true;
}

/* These may lie in /tmp, and are no temporary files. */
static void keep_what_lasts(struct kept_paths *kept, const struct remedy_input *input) {
    struct world *world = input->subject.world;

    kept_paths_add(kept, input->state_dir);
    FOR_EACH(runner, world->runners, world->n_runners) {
        struct subject subject = subject_of_runner(world, *runner);
        _cleanup_free_ char *workspace = runner_workspace(&subject);

        kept_paths_add(kept, (*runner)->directory);
        kept_paths_add(kept, workspace);
        FOR_EACH(place, (*runner)->places.items, (*runner)->places.count)
            if (place->engines)
                kept_paths_add(kept, place->path);
    }
}

static int make_room(const struct remedy_input *input, const struct place *place,
                     struct work *work) {
    _cleanup_(job_times_done) struct job_times times = {0};
    _cleanup_(kept_paths_done) struct kept_paths kept = {0};
    struct clearing clearing = {place, .times = &times, .kept = &kept, .work = work};
    _cleanup_close_ int fd = place_open(place);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || place_measure(place, &clearing.disk) < 0 ||
        !place_is_full(place, &clearing.disk))
        return 0;
    int r = job_times_load(&times, input);
    if (r < 0)
        return r;

    kept_paths_load(&kept, input->subject.world);
    _cleanup_(heaps_done) struct heaps heaps =
        heaps_find(input->subject.world, status.st_dev, &times, &kept);
    keep_what_lasts(&kept, input);
    if (!clear(&clearing, &heaps))
        PRINT_STRING(work->remark,
                     "nothing is removed for %.100s: what finished jobs have left there would not "
                     "lift it above [disk] fail_below",
                     place->path);
    return 0;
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

const struct remedy remedy_space = {
    .name = "space",
    .stage = STAGE_BACKGROUND,
    .needs = PROBE_BIT(disk),
    .holds_jobs = true,
    .timeout_usec = USEC_PER_HOUR,
    .by_path = true,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
