#include "node/policy/remember.h"

/* Runners that have a new id for each job would otherwise add lists without end. */
#define LISTS_MAX GPUS_MAX
/* What a sibling did longer ago than this says little about today's code. */
#define SIBLING_USEC USEC_PER_DAY
/* This many runs in a row without a hang end a GPU's series. One alone may not have used the GPU.
 */
#define PASSES_TO_END_HANGS 2
/* After this many hangs in a row, re-runs included, one source fewer is enough. */
#define LONG_STREAK 5
/* Two projects may well be broken at the same time. */
#define PROJECTS_MIN 3
#define SUSPECT_SOURCES_MIN 4
/* The driver may find a hang only as it clears the job's processes away. */
#define AFTERMATH_USEC (100 * USEC_PER_SEC)
#define AFTERMATH_TICKS (UINT64_C(100) * 100)

/* The runs of a list that count against it. */
struct series {
    const struct run_note *notes[RUNS_KEPT]; /* newest first */
    size_t count;
};

/* Only those who may write to the repository can cause these events. */
static bool is_open_to_strangers(const char *event) {
    static const char *const closed[] = {"push",    "schedule",          "merge_group",
                                         "release", "workflow_dispatch", "repository_dispatch"};

    FOR_EACH(each, closed, ELEMENTSOF(closed))
        if (streq(event, *each))
            return false;
    return *event;
}

struct job_origin origin_from_names(const struct job_names *names) {
    uint32_t project = digest_name(0, names->repository);

    return (struct job_origin){
        .project = project,
        .work = digest_name(digest_name(project, names->workflow), names->job),
        .source = is_open_to_strangers(names->event) ? digest_name(0, names->actor)
                                                     : digest_name(project, names->run_id)};
}

static uint64_t last_wall_usec(const struct run_list *list) {
    return list->count > 0 ? list->notes[list->count - 1].wall_usec : 0;
}

/* When there is no room, the list that has been idle longest gives way. */
static struct run_list *add_list(struct run_lists *lists) {
    struct run_list *stalest = lists->items;

    if (lists->count < LISTS_MAX)
        return ARRAY_APPEND(lists->items, lists->count);
    FOR_EACH(list, lists->items, lists->count)
        if (last_wall_usec(list) < last_wall_usec(stalest))
            stalest = list;
    *stalest = (struct run_list){0};
    return stalest;
}

/* A note replaces one that it only repeats, so that re-runs do not push other runs out. */
static void add_note(struct run_list *list, const struct run_note *note) {
    size_t gone = list->count == RUNS_KEPT ? 0 : list->count;

    FOR_EACH(old, list->notes, list->count)
        if (old->origin.source == note->origin.source && old->origin.work == note->origin.work &&
            old->went_badly == note->went_badly)
            gone = (size_t)(old - list->notes);
    if (gone < list->count)
        memmove(&list->notes[gone], &list->notes[gone + 1], (--list->count - gone) * sizeof(*note));
    list->notes[list->count++] = *note;
}

/* Returns the bad runs since the list last had `n_passes` good ones in a row. */
static struct series find_series(const struct run_list *list, unsigned n_passes) {
    struct series series = {0};
    unsigned n_in_row = 0;

    for (size_t i = list->count; i-- > 0 && n_in_row < n_passes;) {
        n_in_row = list->notes[i].went_badly ? 0 : n_in_row + 1;
        if (list->notes[i].went_badly)
            series.notes[series.count++] = &list->notes[i];
    }
    return series;
}

static uint32_t source_of(const struct run_note *note) {
    return note->origin.source;
}

static uint32_t project_of(const struct run_note *note) {
    return note->origin.project;
}

static uint32_t count_different(const struct series *series,
                                uint32_t (*key)(const struct run_note *note)) {
    uint32_t count = 0;

    for (size_t i = 0; i < series->count; i++) {
        size_t first = 0;

        while (key(series->notes[first]) != key(series->notes[i]))
            first++;
        count += first == i;
    }
    return count;
}

/* A job that failed in its set-up never came to its work, so any job of its project compares. */
static bool is_comparable(const struct run_note *theirs, const struct run_note *ours) {
    bool is_alike = ours->origin.work ? theirs->origin.work == ours->origin.work
                                      : theirs->origin.project == ours->origin.project;

    return is_alike && usec_between(theirs->wall_usec, ours->wall_usec) < SIBLING_USEC;
}

/* A GPU that is itself kept out excuses no other. */
static bool hung_elsewhere(const struct run_lists *gpus, const struct run_list *own,
                           const struct run_note *hang) {
    FOR_EACH(sibling, gpus->items, gpus->count)
        FOR_EACH(note, sibling->notes, sibling->count)
            if (sibling != own && !sibling->unexplained_since_wall_usec && note->went_badly &&
                is_comparable(note, hang))
                return true;
    return false;
}

/* A pass from before the hangs began may be of older code. And the GPUs of one runner cannot be
 * compared, since its jobs may use only the first. */
static bool passed_elsewhere(const struct run_lists *gpus, const struct run_list *own,
                             const struct run_note *hang, uint64_t since_wall_usec) {
    FOR_EACH(sibling, gpus->items, gpus->count)
        FOR_EACH(note, sibling->notes, sibling->count)
            if (sibling != own && note->runner != hang->runner && !note->went_badly &&
                note->wall_usec > since_wall_usec && is_comparable(note, hang))
                return true;
    return false;
}

static bool are_hangs_unexplained(const struct run_lists *gpus, const struct run_list *own,
                                  const struct series *hangs, uint64_t sources_min) {
    struct series only_here = {0};

    FOR_EACH(hang, hangs->notes, hangs->count)
        if ((*hang)->origin.work && !hung_elsewhere(gpus, own, *hang))
            only_here.notes[only_here.count++] = *hang;
    if (count_different(&only_here, source_of) < sources_min)
        return false;
    FOR_EACH(hang, only_here.notes, only_here.count)
        if (passed_elsewhere(gpus, own, *hang, only_here.notes[only_here.count - 1]->wall_usec))
            return true;
    return count_different(&only_here, project_of) >= PROJECTS_MIN;
}

/* Whether more than three in four of the siblings that have had this work passed it last time. */
static bool siblings_pass(const struct run_lists *runners, const struct run_list *own,
                          const struct run_note *failure) {
    size_t n_passed = 0, n_failed = 0;

    FOR_EACH(sibling, runners->items, runners->count) {
        const struct run_note *latest = NULL;

        FOR_EACH(note, sibling->notes, sibling->count)
            if (is_comparable(note, failure))
                latest = note;
        if (!latest || sibling == own || sibling->unexplained_since_wall_usec)
            continue;
        n_failed += latest->went_badly;
        n_passed += !latest->went_badly;
    }
    return n_passed > 3 * n_failed;
}

static bool are_failures_unexplained(const struct run_lists *runners, const struct run_list *own,
                                     const struct series *failures) {
    struct series only_here = {0};

    FOR_EACH(failure, failures->notes, failures->count)
        if ((*failure)->origin.project && siblings_pass(runners, own, *failure))
            only_here.notes[only_here.count++] = *failure;
    return count_different(&only_here, source_of) >= SUSPECT_SOURCES_MIN;
}

static void remember_on_runner(struct job_memory *memory, const struct runner *runner,
                               const struct run_note *note) {
    struct run_list *list = memory_find_runner(memory, runner->id) ?: add_list(&memory->runners);

    list->runner = note->runner;
    add_note(list, note);

    struct series failures = find_series(list, 1);
    list->n_bad_sources = count_different(&failures, source_of);
    if (!note->went_badly)
        list->unexplained_since_wall_usec = 0;
    else if (!list->unexplained_since_wall_usec &&
             are_failures_unexplained(&memory->runners, list, &failures))
        list->unexplained_since_wall_usec = note->wall_usec;
}

/* A streak never lets one source suffice, since that may be one hostile author. */
static uint64_t sources_needed(const struct settings *settings, const struct run_list *list) {
    uint64_t sources = settings->kernel.resets;

    return list->n_hangs_in_row >= LONG_STREAK && sources > 2 ? sources - 1 : sources;
}

static void remember_on_gpu(struct world *world, const char *address, const struct run_note *note) {
    struct run_lists *gpus = &world->memory.gpus;
    const struct gpu_stay *stay = stays_current(&world->stays, address);
    struct run_list *list =
        memory_find_gpu(&world->memory, &world->stays, address) ?: add_list(gpus);

    if (stay)
        list->identity = stay->identity;
    else
        COPY_STRING(list->address, address);
    if (list->unexplained_since_wall_usec)
        return;
    add_note(list, note);
    list->n_hangs_in_row = note->went_badly ? list->n_hangs_in_row + 1 : 0;

    struct series hangs = find_series(list, PASSES_TO_END_HANGS);
    list->n_bad_sources = count_different(&hangs, source_of);
    if (hangs.count == 0)
        list->shared = (struct shared_hangs){0};
    if (note->went_badly &&
        are_hangs_unexplained(gpus, list, &hangs, sources_needed(world->settings, list)))
        list->unexplained_since_wall_usec = note->wall_usec;
}

/* Whether a job other than `except` had the GPU at some time between the two. Any GPU will do for
 * an address that we do not know. */
static bool had_job(const struct world *world, const char *address, const struct job *except,
                    uint64_t from_ticks, uint64_t until_ticks) {
    int index = world_find_gpu(world, address);

    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs)
            if (job != except && job->worker.start_ticks <= until_ticks &&
                job->end_ticks >= from_ticks &&
                (index < 0 || runner_uses_gpu(*runner, (size_t)index, 0)) &&
                !(except && runner_find_job(*runner, except->worker)))
                return true;
    return false;
}

/* `address` may be NULL for any GPU. A hang that names none is known only on a node with one. */
static const struct cause *find_hang(const struct world *world, const struct job_record *record,
                                     const char *address) {
    FOR_EACH(cause, record->causes.items, record->causes.count)
        if (cause->kind == CAUSE_GPU_HANG &&
            (!address || streq(cause->gpu, address) || (!*cause->gpu && world->n_gpus == 1)))
            return cause;
    return NULL;
}

/* Returns false unless we know where every job came from that had the GPU at that time. A job that
 * has been recorded no longer tells, so only the first record after a hang can succeed. */
static bool find_sharers(const struct world *world, size_t gpu, uint64_t hang_wall_usec,
                         struct sharers *ret) {
    *ret = (struct sharers){0};
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs) {
            if (!runner_uses_gpu(*runner, gpu, 0) ||
                job->start_wall_usec > hang_wall_usec + USEC_PER_SEC ||
                job->end_wall_usec < usec_between(AFTERMATH_USEC, hang_wall_usec))
                continue;
            if (!job->record || !job->admitted_wall_usec || ret->count == SHARERS_MAX)
                return false;
            ret->items[ret->count++] = job->record->origin;
        }
    return ret->count > 0;
}

static void keep_common_sources(struct sharers *common, const struct sharers *latest) {
    for (size_t i = common->count; i-- > 0;) {
        bool is_there = false;

        FOR_EACH(sharer, latest->items, latest->count)
            is_there |= sharer->source == common->items[i].source;
        if (!is_there)
            ARRAY_REMOVE(common->items, common->count, i);
    }
}

static bool is_user_of_gpu(const struct world *world, uint32_t runner_digest, size_t gpu) {
    FOR_EACH(runner, world->all_runners, world->n_all_runners)
        if (digest_name(0, (*runner)->id) == runner_digest && runner_uses_gpu(*runner, gpu, 0))
            return true;
    return false;
}

/* Whether the work has passed since the series began, on a runner that does not have this GPU, and
 * no other GPU has hung. A shared hang on a sibling names no work, so any hang there excuses. */
static bool is_sound_elsewhere(const struct world *world, const struct run_list *own, size_t gpu,
                               uint32_t work) {
    const struct run_lists *gpus = &world->memory.gpus;
    bool has_passed = false;

    FOR_EACH(sibling, gpus->items, gpus->count)
        FOR_EACH(note, sibling->notes, sibling->count) {
            if (sibling == own || sibling->unexplained_since_wall_usec ||
                usec_between(note->wall_usec, own->shared.last_wall_usec) >= SIBLING_USEC)
                continue;
            if (note->went_badly)
                return false;
            has_passed |= note->origin.work == work &&
                          note->wall_usec > own->shared.first_wall_usec &&
                          !is_user_of_gpu(world, note->runner, gpu);
        }
    return has_passed;
}

/* A hang that hit several jobs may be any one's fault. A long series of them is unexplained once no
 * source was there every time, and all the work that the last one hit is sound elsewhere. */
static void weigh_shared_hang(struct world *world, const char *address, const struct cause *hang,
                              uint64_t wall_usec) {
    struct run_list *list = memory_find_gpu(&world->memory, &world->stays, address);
    int gpu = world_find_gpu(world, address);
    struct sharers sharers;

    if (gpu < 0 || !list || list->unexplained_since_wall_usec ||
        hang->last_wall_usec <= list->shared.last_wall_usec + USEC_PER_SEC ||
        !find_sharers(world, (size_t)gpu, hang->last_wall_usec, &sharers))
        return;

    struct shared_hangs *shared = &list->shared;
    if (shared->count++ == 0) {
        shared->first_wall_usec = hang->last_wall_usec;
        shared->common = sharers;
    }
    shared->last_wall_usec = hang->last_wall_usec;
    keep_common_sources(&shared->common, &sharers);
    if (shared->count < MAX(LONG_STREAK, world->settings->kernel.resets) ||
        shared->common.count > 0)
        return;
    FOR_EACH(sharer, sharers.items, sharers.count)
        if (!is_sound_elsewhere(world, list, (size_t)gpu, sharer->work))
            return;
    list->unexplained_since_wall_usec = wall_usec;
}

void remember_job(struct world *world, const struct runner *runner, const struct job *job,
                  const struct job_record *record, uint64_t wall_usec) {
    struct run_note note = {.runner = digest_name(0, runner->id), .wall_usec = wall_usec};
    bool has_failed = record->result == JOB_RESULT_FAILED;
    /* A job that was cut short may never have reached its GPUs. */
    bool speaks_for_gpus =
        !has_failed && record->result != JOB_RESULT_CANCELLED && !find_hang(world, record, NULL);

    if (record->outcome == JOB_OUTCOME_REFUSED)
        return;
    world->memory.changed = true;
    /* Only the started hook is trusted with the work's name, on which a GPU can be latched. */
    if (job->admitted_wall_usec || !job->record->origin.work)
        note.origin = job->record->origin;
    note.went_badly = has_failed;
    if (has_failed || record->result == JOB_RESULT_SUCCEEDED)
        remember_on_runner(&world->memory, runner, &note);

    FOR_EACH(gpu, record->gpus, record->n_gpus) {
        const struct cause *hang = find_hang(world, record, gpu->address);
        struct run_note on_gpu = note;

        on_gpu.went_badly = hang;
        /* A job's hang hits all who share its GPU, and must not count as a hang of each. Such a
         * hang is noted as its own source with no work, which alone can only warn. */
        bool is_shared =
            hang && had_job(world, gpu->address, job, job->worker.start_ticks, job->end_ticks);
        if (is_shared || (hang && !note.origin.work))
            on_gpu.origin =
                (struct job_origin){.source = (uint32_t)(hang->last_wall_usec / USEC_PER_SEC)};
        if (on_gpu.went_badly || speaks_for_gpus)
            remember_on_gpu(world, gpu->address, &on_gpu);
        if (is_shared)
            weigh_shared_hang(world, gpu->address, hang, wall_usec);
    }
}

bool mark_events_of_jobs(struct world *world) {
    bool has_marked = false;

    FOR_EACH(event, world->kernel.events, world->kernel.count) {
        uint64_t ticks = kernel_ticks_at(&world->kernel, event->first_usec);

        if (event->is_under_job || event->kind > KERNEL_RESET_DONE)
            continue;
        event->is_under_job =
            had_job(world, event->address, NULL, usec_between(AFTERMATH_TICKS, ticks),
                    kernel_ticks_at(&world->kernel, event->last_usec));
        has_marked |= event->is_under_job;
    }
    return has_marked;
}

void forget_runs_of_gpu(struct world *world, const char *address) {
    struct run_lists *gpus = &world->memory.gpus;
    struct run_list *list = memory_find_gpu(&world->memory, &world->stays, address);

    if (!*address)
        gpus->count = 0;
    else if (list)
        *list = gpus->items[--gpus->count];
    world->memory.changed = true;
}

void forget_runs_of_runners(struct world *world) {
    world->memory.runners.count = 0;
    world->memory.changed = true;
}
