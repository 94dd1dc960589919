#include "daemon/cleanup/cleanup.h"

#include "common/task.h"
#include "daemon/cleanup/remedy-run.h"
#include "daemon/jobs/jobs.h"
#include "node/world/samples.h"

/* A sweep waits no longer than this for samples, so that a hung engine does not hold up the other
 * remedies. */
#define LOOK_LIMIT_USEC (2 * USEC_PER_SEC)
/* A dying process can start another, so a sweep that has ended something looks again. This limit
 * keeps a job from prolonging that for ever. */
#define TURNS_MAX 3
/* Together, these two let a hook return within 200 ms of VRAM's last fall. */
#define VRAM_POLL_USEC (15 * USEC_PER_MSEC)
#define VRAM_STILL_USEC (140 * USEC_PER_MSEC)
#define PROGRESS_POLL_USEC (2 * USEC_PER_MSEC)

struct sweep {
    struct cleanup *cleanup;
    struct runner *runner;
    enum {
        SWEEP_IDLE,
        SWEEP_LOOKING,
        SWEEP_ENDING,
        SWEEP_TIDYING,
        SWEEP_SETTLING,
    } step;
    /* A request is a time, at or after which the sweep's samples must begin. */
    uint64_t asked_usec;   /* the latest request */
    uint64_t serving_usec; /* the request in hand */
    uint64_t served_usec;  /* the latest request that is fulfilled */
    uint64_t look_usec;    /* the same kind of time, for the current look */
    uint64_t n_cleaned, changed_usec;
    unsigned n_turns;
    bool has_ended_some;
    uint64_t mark;    /* the store's mark when the sweep began */
    bool awaits_room; /* the runner's hooks wait while room is being made */

    uint64_t lowest_bytes, fell_usec; /* the least VRAM in use so far, and when it fell to that */
    struct remedy_run runs[REMEDY_COUNT];
    uint64_t booked_usec; /* the last listing of images that went into the book */
};

uint64_t cleanup_probes(const struct subject *subject) {
    const struct world *world = subject->world;
    const struct runner *own = subject->runner;
    uint64_t probes = 0;

    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_is_swept(*runner))
            probes |= PROBE_BIT(strays) | PROBE_BIT(holders);
    if (!own || !runner_is_swept(own))
        return probes;
    probes |= PROBE_BIT(shm);
    if (settings_use_docker(&own->settings))
        probes |= PROBE_BIT(containers) | PROBE_BIT(docker_info) |
                  (image_book_is_kept_by(world, own) ? PROBE_BIT(images) : 0);
    return probes;
}

static struct sweep *sweep_of(struct cleanup *cleanup, struct runner *runner) {
#define REMEDY_ROW(symbol) &remedy_##symbol,
    static const struct remedy *const table[REMEDY_COUNT] = {REMEDY_LIST(REMEDY_ROW)};

    if (runner->sweep)
        return runner->sweep;
    runner->sweep =
        xmemdup(&(struct sweep){.cleanup = cleanup, .runner = runner}, sizeof(struct sweep));
    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++)
        runner->sweep->runs[id] =
            (struct remedy_run){.remedy = table[id], .cleanup = cleanup, .runner = runner};
    return runner->sweep;
}

static void drop_sweep(struct runner *runner) {
    if (runner->sweep)
        FOR_EACH(run, runner->sweep->runs, REMEDY_COUNT)
            remedy_run_done(run);
    free(TAKE_PTR(runner->sweep));
    runner->cleaning = false;
}

struct cleanup *cleanup_new(struct node *node, const struct store *store, struct recorder *recorder,
                            leftover_observer *on_leftover, void *userdata) {
    return xmemdup(&(struct cleanup){.node = node,
                                     .world = node_world(node),
                                     .store = store,
                                     .recorder = recorder,
                                     .on_leftover = on_leftover,
                                     .userdata = userdata},
                   sizeof(struct cleanup));
}

void cleanup_free(struct cleanup *cleanup) {
    if (!cleanup)
        return;
    FOR_EACH(runner, cleanup->world->all_runners, cleanup->world->n_all_runners)
        drop_sweep(*runner);
    image_book_done(&cleanup->images);
    free(cleanup);
}

#define FOR_EACH_OF_PHASE(run, sweep, wanted)  \
    FOR_EACH(run, (sweep)->runs, REMEDY_COUNT) \
        if ((run)->remedy->phase == (wanted))

/* Returns the remedy that is making room, or NULL. Only one does so at a time on the node. */
static const struct remedy_run *find_making_room(const struct world *world) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->sweep)
            FOR_EACH_OF_PHASE(run, (*runner)->sweep, PHASE_BACKGROUND)
                if (run->task)
                    return run;
    return NULL;
}

static bool must_await_room(const struct sweep *sweep) {
    const struct remedy_run *run = find_making_room(sweep->cleanup->world);

    return sweep->awaits_room && run && run->remedy->holds_jobs && remedy_run_is_pressing(run);
}

static void start_phase(struct sweep *sweep, enum remedy_phase phase) {
    FOR_EACH_OF_PHASE(run, sweep, phase) {
        remedy_run_start(run);
        sweep->has_ended_some |= phase == PHASE_END && run->task;
    }
}

static bool phase_is_through(struct node *node, const struct sweep *sweep,
                             enum remedy_phase phase) {
    bool through = true;

    FOR_EACH_OF_PHASE(run, sweep, phase) {
        if (!remedy_run_is_pressing(run))
            continue;
        through = false;
        /* A child sets `unhurried` in shared memory, which wakes nobody, so we poll for it. */
        if (phase == PHASE_TIDY)
            node_wake_at(node, node_now(node).usec +
                                   MAX(PROGRESS_POLL_USEC,
                                       usec_between(run->started_usec, node_now(node).usec) / 4));
    }
    return through;
}

/* Asks for fresh samples, and plans once they are there or overdue. Returns false while it
 * waits. */
static bool look(struct node *node, struct sweep *sweep) {
    bool is_fresh[REMEDY_COUNT], complete = node_is_settled(node);

    FOR_EACH(run, sweep->runs, REMEDY_COUNT)
        if (run->remedy->phase != PHASE_BACKGROUND)
            complete &= is_fresh[run - sweep->runs] = remedy_run_look(run, sweep->look_usec);
    if (!complete && !node_has_reached(node, sweep->look_usec + LOOK_LIMIT_USEC))
        return false;
    /* All remedies plan before any acts, since the proof that a network is a job's goes with that
     * job's containers. */
    FOR_EACH(run, sweep->runs, REMEDY_COUNT) {
        if (run->remedy->phase == PHASE_BACKGROUND || run->task)
            continue;
        run->due.count = 0;
        if (is_fresh[run - sweep->runs])
            remedy_run_plan(run);
    }
    return true;
}

/* Asks for samples of the runner's GPUs that are not free, and adds up what is in use on them. */
static uint64_t watch_held_bytes(struct node *node, const struct runner *runner,
                                 uint64_t *ret_sampled_usec) {
    const struct findings *findings = node_findings(node);
    uint64_t bytes = 0;

    *ret_sampled_usec = USEC_NEVER;
    FOR_EACH(finding, findings->items, findings->count) {
        if (finding->measured != STATUS_FAIL || !finding_counts_against(finding, runner) ||
            !(finding->traits & TRAIT_OF_VRAM))
            continue;

        const struct subject *subject = node_finding_subject(node, finding);
        const struct gpu_vram_facts *vram = facts_gpu_vram(subject);
        if (!vram || !vram->counted)
            continue;
        bytes += vram->used_bytes;
        *ret_sampled_usec =
            MIN(*ret_sampled_usec, subject->gpu->samples[PROBE_gpu_vram]->started_usec);
        node_recheck(node, finding,
                     subject->gpu->samples[PROBE_gpu_vram]->started_usec + VRAM_POLL_USEC);
    }
    return bytes;
}

/* The driver frees a dead process's VRAM gradually. Returns true once the runner's GPUs are free,
 * or their VRAM has stopped falling. */
static bool has_settled(struct node *node, struct sweep *sweep, const struct runner *runner) {
    uint64_t sampled_usec, bytes = watch_held_bytes(node, runner, &sampled_usec);

    if (bytes == 0)
        return true;
    if (bytes < sweep->lowest_bytes) {
        sweep->lowest_bytes = bytes;
        sweep->fell_usec = node_now(node).usec;
    }
    node_wake_at(node, sweep->fell_usec + LOOK_LIMIT_USEC);
    return sampled_usec >= sweep->fell_usec + VRAM_STILL_USEC ||
           node_now(node).usec >= sweep->fell_usec + LOOK_LIMIT_USEC;
}

static void start_making_room(struct sweep *sweep) {
    struct node *node = sweep->cleanup->node;

    FOR_EACH_OF_PHASE(run, sweep, PHASE_BACKGROUND) {
        if (!node_is_ready(node) || !node_is_settled(node) ||
            find_making_room(sweep->cleanup->world) || !remedy_run_has_news(run))
            continue;
        /* If the last attempt had to wait for a job, every runner's hooks wait for this one.
         * Otherwise a neighbour that always has a job would never leave a gap to make room in. */
        bool awaited_job = run->kept && kept_list_awaits_job(run->kept);

        FOR_EACH(runner, sweep->cleanup->world->runners, sweep->cleanup->world->n_runners)
            if (runner_is_swept(*runner))
                sweep_of(sweep->cleanup, *runner)->awaits_room =
                    awaited_job || runner_has_full_disk(*runner);
        remedy_run_start(run);
    }
}

static void begin_look(struct sweep *sweep, uint64_t since_usec) {
    sweep->step = SWEEP_LOOKING;
    sweep->look_usec = since_usec;
    sweep->has_ended_some = false;
}

/* The workspace's handback waits briefly for the state to be saved. To finish that handback after a
 * crash, the next daemon must know when the job ended. */
static bool may_begin_handback(const struct sweep *sweep) {
    struct node *node = sweep->cleanup->node;

    if (sweep->runs[REMEDY_workspace].due.count == 0 ||
        store_has_saved(sweep->cleanup->store, sweep->mark) ||
        node_now(node).usec >= sweep->look_usec + LOOK_LIMIT_USEC)
        return true;
    node_wake_at(node, node_now(node).usec + PROGRESS_POLL_USEC);
    return false;
}

/* Moves the sweep on by one step. Returns false if it must wait for something. */
static bool take_step(struct sweep *sweep) {
    struct node *node = sweep->cleanup->node;
    uint64_t since_usec = MAX(sweep->look_usec, sweep->changed_usec);

    switch (sweep->step) {
    case SWEEP_IDLE:
        if (sweep->asked_usec <= sweep->served_usec)
            return false;
        sweep->serving_usec = sweep->asked_usec;
        sweep->n_turns = 0;
        sweep->mark = store_mark(sweep->cleanup->store);
        begin_look(sweep, sweep->asked_usec);
        return true;
    case SWEEP_LOOKING:
        if (!look(node, sweep))
            return false;
        start_phase(sweep, PHASE_END);
        sweep->step = SWEEP_ENDING;
        return true;
    case SWEEP_ENDING:
        if (!phase_is_through(node, sweep, PHASE_END) || !may_begin_handback(sweep))
            return false;
        start_phase(sweep, PHASE_TIDY);
        sweep->step = SWEEP_TIDYING;
        return true;
    case SWEEP_TIDYING:
        if (!phase_is_through(node, sweep, PHASE_TIDY))
            return false;
        sweep->step = SWEEP_SETTLING;
        sweep->lowest_bytes = UINT64_MAX;
        if (sweep->has_ended_some && ++sweep->n_turns < TURNS_MAX)
            begin_look(sweep, node_now(node).usec);
        return true;
    case SWEEP_SETTLING:
        if (!node_measure(node, sweep->runner, DEPTH_QUICK, since_usec) &&
            !node_has_reached(node, since_usec + LOOK_LIMIT_USEC))
            return false;
        start_making_room(sweep);
        if (must_await_room(sweep) || !has_settled(node, sweep, sweep->runner))
            return false;
        sweep->served_usec = sweep->serving_usec;
        sweep->step = SWEEP_IDLE;
        return true;
    }
    return false;
}

static void advance(struct sweep *sweep) {
    uint64_t n_cleaned = 0;

    FOR_EACH(run, sweep->runs, REMEDY_COUNT)
        n_cleaned += run->n_cleaned;
    if (n_cleaned != sweep->n_cleaned)
        sweep->changed_usec = node_now(sweep->cleanup->node).usec;
    sweep->n_cleaned = n_cleaned;
    while (take_step(sweep))
        continue;
    /* A GPU test or a site command may be waiting for the sweep to end. */
    if (sweep->runner->cleaning && sweep->step == SWEEP_IDLE)
        node_wake(sweep->cleanup->node);
    sweep->runner->cleaning = sweep->step != SWEEP_IDLE;
}

bool cleanup_request(struct cleanup *cleanup, struct runner *runner, uint64_t since_usec) {
    if (!runner_is_swept(runner))
        return true;
    struct sweep *sweep = sweep_of(cleanup, runner);

    /* A hook may have ended its job in this very pass. */
    tunings_follow(cleanup->node);
    sweep->asked_usec = MAX(sweep->asked_usec, since_usec);
    advance(sweep);
    return sweep->served_usec >= since_usec;
}

uint64_t cleanup_quiet_since_usec(struct cleanup *cleanup, struct runner *runner,
                                  bool in_background) {
    if (!runner_is_swept(runner))
        return 0;
    const struct sweep *own = sweep_of(cleanup, runner);
    uint64_t usec =
        own->step == SWEEP_IDLE && !must_await_room(own) ? own->changed_usec : USEC_NEVER;

    FOR_EACH_OF_PHASE(run, own, PHASE_TIDY)
        if (remedy_run_is_pressing(run))
            usec = USEC_NEVER;
    FOR_EACH(each, cleanup->world->runners, cleanup->world->n_runners)
        if (in_background && (*each)->sweep)
            FOR_EACH_OF_PHASE(run, (*each)->sweep, PHASE_BACKGROUND)
                usec = MAX(usec, remedy_run_is_pressing(run) ? USEC_NEVER : run->finished_usec);
    return usec;
}

/* The child that makes room assumes that a job in its started hook runs no step, but a hook waits
 * only for so long. Returns true if such a job has been let go, and could lose files to the child.
 * Jobs that begin later than the child are seen by the child itself. */
static bool could_harm_new_job(const struct world *world, const struct remedy_run *run) {
    uint64_t since_wall_usec =
        usec_between(now_usec() - run->started_usec, clock_usec(CLOCK_REALTIME));
    const struct work *work = task_shared(run->task);

    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_live_job(*runner);

        if (job && job->start_wall_usec <= since_wall_usec && job_runs_steps(job) &&
            job->state_usec >= run->started_usec)
            return !work->is_harmless;
    }
    return false;
}

static void update_sweep(struct sweep *sweep) {
    struct node *node = sweep->cleanup->node;
    struct runner *runner = sweep->runner;
    struct subject subject = subject_of_runner(sweep->cleanup->world, runner);
    const struct sample *images = runner->samples[PROBE_images];

    if (images && images->started_usec != sweep->booked_usec) {
        sweep->booked_usec = images->started_usec;
        image_book_update(&sweep->cleanup->images, &subject, node_now(node).wall_usec);
    }
    FOR_EACH(run, sweep->runs, REMEDY_COUNT) {
        /* A child must not outlive its permission, as when the operator switches to observe
         * mode. */
        if (run->task &&
            (!runner_is_tended(runner) || !run->remedy->is_on(&runner->settings) ||
             (run->remedy->holds_jobs && could_harm_new_job(sweep->cleanup->world, run))))
            task_cancel(run->task);
        if (run->remedy->phase != PHASE_BACKGROUND && sweep->step == SWEEP_IDLE &&
            node_is_ready(node) && node_is_settled(node) && remedy_run_has_news(run))
            sweep->asked_usec = node_now(node).usec;
    }
    start_making_room(sweep);
    advance(sweep);
}

/* Whether the job's sweep has finished, including a long walk that no hook waits for. */
static bool has_tidied(struct cleanup *cleanup, struct runner *runner, const struct job *job) {
    if (!cleanup_request(cleanup, runner, job->state_usec))
        return false;
    if (runner->sweep)
        FOR_EACH(run, runner->sweep->runs, REMEDY_COUNT)
            if (run->task && run->remedy->phase != PHASE_BACKGROUND)
                return false;
    return true;
}

void cleanup_update(struct cleanup *cleanup) {
    struct node *node = cleanup->node;

    tunings_follow(node);
    FOR_EACH(runner, cleanup->world->all_runners, cleanup->world->n_all_runners) {
        if (!runner_is_swept(*runner))
            drop_sweep(*runner);
        else
            update_sweep(sweep_of(cleanup, *runner));
        FOR_EACH(job, (*runner)->jobs, (*runner)->n_jobs) {
            if (job->state <= JOB_EXITED)
                job->was_observed = cleanup->world->settings->daemon.mode == MODE_OBSERVE;
            if (job->state == JOB_EXITED && node_is_ready(node) &&
                has_tidied(cleanup, *runner, job))
                job_note_event(node, job, JOB_IS_TIDIED);
        }
    }
}

static json_t *list(struct cleanup *cleanup, const struct runner *only, bool set_aside) {
    json_t *leftovers = must(json_array());

    FOR_EACH(runner, cleanup->world->runners, cleanup->world->n_runners)
        if (runner_is_swept(*runner) && (!only || only == *runner))
            FOR_EACH(run, sweep_of(cleanup, *runner)->runs, REMEDY_COUNT)
                remedy_run_list(run, set_aside, leftovers);
    return leftovers;
}

json_t *cleanup_list_set_aside(struct cleanup *cleanup, const struct runner *only) {
    return list(cleanup, only, true);
}

json_t *cleanup_list_due(struct cleanup *cleanup) {
    return list(cleanup, NULL, false);
}

void cleanup_take_up(struct cleanup *cleanup, const struct runner *only) {
    FOR_EACH(runner, cleanup->world->runners, cleanup->world->n_runners)
        if ((*runner)->sweep && (!only || only == *runner))
            FOR_EACH(run, (*runner)->sweep->runs, REMEDY_COUNT)
                remedy_run_take_up(run);
}

char *cleanup_explain_disk(struct cleanup *cleanup, const char *path, const struct viewer *viewer) {
    struct world *world = cleanup->world;
    _cleanup_free_ struct kept_list *list = xcalloc(1, sizeof(*list));
    const struct place *full = NULL;

    /* Runners that share the disk keep the same files, so each remedy is heard for only one runner:
     * the first that has anything to say. */
    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++) {
        size_t count_before = list->count;

        FOR_EACH(runner, world->runners, world->n_runners)
            FOR_EACH(place, (*runner)->places.items, (*runner)->places.count) {
                if (!(*runner)->sweep || !place->is_failing || !streq(place->path, path) ||
                    list->count > count_before)
                    continue;
                remedy_run_explain(&(*runner)->sweep->runs[id], place, list);
                full = place;
            }
    }
    return full ? kept_list_describe(list, full, world, viewer) : xstrdup("");
}

void cleanup_save(const struct cleanup *cleanup, json_t *state) {
    const struct world *world = cleanup->world;

    image_book_save(&cleanup->images, state);
    tunings_save(world, state);
    for (size_t i = 0; i < world->n_all_runners; i++) {
        struct sweep *sweep = world->all_runners[i]->sweep;

        if (!sweep)
            continue;
        json_t *reported = must(json_object());

        FOR_EACH(run, sweep->runs, REMEDY_COUNT) {
            _cleanup_json_ json_t *targets = remedy_run_save(run);

            if (json_array_size(targets) > 0)
                json_object_set(reported, run->remedy->name, targets);
        }
        json_object_set_new(json_array_get(json_object_get(state, "runners"), i), "reported",
                            reported);
    }
}

void cleanup_load(struct cleanup *cleanup, const json_t *state, bool same_boot) {
    const json_t *saved;
    size_t i;

    image_book_load(&cleanup->images, state);
    tunings_load(cleanup->world, state, same_boot);
    json_array_foreach(json_object_get(state, "runners"), i, saved)
        FOR_EACH(run, sweep_of(cleanup, cleanup->world->all_runners[i])->runs, REMEDY_COUNT)
            remedy_run_load(run,
                            json_object_get(json_object_get(saved, "reported"), run->remedy->name));
}
