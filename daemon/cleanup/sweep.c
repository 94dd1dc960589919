#include "daemon/cleanup/sweep.h"

#include "daemon/cleanup/image-book.h"
#include "daemon/cleanup/treatment.h"

/* An engine that hangs must not hold up the rest. */
#define LOOK_LIMIT_USEC (2 * USEC_PER_SEC)
/* A dying process can start another. */
#define TURNS_MAX 3
/* A hook returns within 200 ms of VRAM's last fall. */
#define VRAM_POLL_USEC (15 * USEC_PER_MSEC)
#define VRAM_STILL_USEC (140 * USEC_PER_MSEC)
#define PROGRESS_POLL_USEC (2 * USEC_PER_MSEC)

struct sweep {
    char directory[PATH_SIZE]; /* of its runner */
    bool wanted;
    enum {
        SWEEP_IDLE,
        SWEEP_LOOKING,
        SWEEP_ENDING,
        SWEEP_TIDYING,
        SWEEP_SETTLING,
    } step;
    uint64_t asked_usec, served_usec; /* the latest request, and the latest that is through */
    uint64_t serving_usec, look_usec;
    uint64_t n_cleaned, changed_usec;
    unsigned n_turns;
    bool has_ended_some;
    bool awaits_room; /* its disk was full when the last remedy that holds jobs began */

    uint64_t lowest_bytes, fell_usec;
    struct treatment treatments[REMEDY_COUNT];
    uint64_t planned_inputs[REMEDY_COUNT];
};

uint64_t sweeps_probes(const struct subject *subject) {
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

static struct sweep *sweep_of(struct daemon *daemon, const struct runner *runner) {
    FOR_EACH(sweep, daemon->sweeps, daemon->n_sweeps)
        if (streq((*sweep)->directory, runner->directory))
            return *sweep;

    struct sweep *sweep = *ARRAY_APPEND(daemon->sweeps, daemon->n_sweeps) =
        xcalloc(1, sizeof(*sweep));
    COPY_STRING(sweep->directory, runner->directory);
    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++)
        sweep->treatments[id] = (struct treatment){remedy_get(id), daemon};
    return sweep;
}

#define FOR_EACH_OF_STAGE(treatment, sweep, wanted)        \
    FOR_EACH(treatment, (sweep)->treatments, REMEDY_COUNT) \
        if ((treatment)->remedy->stage == (wanted))

static bool is_making_room(const struct daemon *daemon, bool only_if_jobs_wait) {
    FOR_EACH(sweep, daemon->sweeps, daemon->n_sweeps)
        FOR_EACH_OF_STAGE(treatment, *sweep, STAGE_BACKGROUND)
            if (only_if_jobs_wait
                    ? treatment->remedy->holds_jobs && treatment_is_pressing(treatment)
                    : treatment->task != NULL)
                return true;
    return false;
}

static bool must_await_room(const struct daemon *daemon, const struct sweep *sweep) {
    return sweep->awaits_room && is_making_room(daemon, true);
}

static void start_stage(struct sweep *sweep, struct runner *runner, enum stage stage) {
    FOR_EACH_OF_STAGE(treatment, sweep, stage) {
        treatment_start(treatment, runner);
        sweep->has_ended_some |= stage == STAGE_END && treatment->task;
    }
}

static bool stage_is_through(struct node *node, const struct sweep *sweep, enum stage stage) {
    bool through = true;

    FOR_EACH_OF_STAGE(treatment, sweep, stage) {
        if (!treatment_is_pressing(treatment))
            continue;
        through = false;
        /* A child says that it need not be waited for only in shared memory. */
        if (stage == STAGE_TIDY)
            node_wake_at(node, node->now.usec +
                                   MAX(PROGRESS_POLL_USEC,
                                       usec_between(treatment->started_usec, node->now.usec) / 4));
    }
    return through;
}

static bool look(struct node *node, struct sweep *sweep, struct runner *runner) {
    bool is_fresh[REMEDY_COUNT], complete = !node->must_reshape;

    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++) {
        is_fresh[id] = remedy_get(id)->stage != STAGE_BACKGROUND &&
                       treatment_look(&sweep->treatments[id], runner, sweep->look_usec);
        complete &= is_fresh[id] || remedy_get(id)->stage == STAGE_BACKGROUND;
    }
    if (!complete && node->now.usec < sweep->look_usec + LOOK_LIMIT_USEC) {
        node_wake_at(node, sweep->look_usec + LOOK_LIMIT_USEC);
        return false;
    }
    /* All at once: what proves a network a job's goes with its containers. */
    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++) {
        if (is_fresh[id])
            treatment_plan(&sweep->treatments[id], runner);
        else if (!sweep->treatments[id].task && remedy_get(id)->stage != STAGE_BACKGROUND)
            sweep->treatments[id].due.count = 0;
    }
    return true;
}

/* Asks for samples of the runner's GPUs that are not free, and adds up what is in use on them. */
static uint64_t watch_held_bytes(struct node *node, const struct runner *runner,
                                 uint64_t *ret_sampled_usec) {
    size_t index = (size_t)node_runner_index(node, runner);
    uint64_t bytes = 0;

    *ret_sampled_usec = USEC_NEVER;
    FOR_EACH(finding, node->findings.items, node->findings.count) {
        if (finding->measured != STATUS_FAIL || !bitset_has(&finding->runners, index) ||
            !streq(finding->check, check_name(CHECK_gpu_memory)))
            continue;

        const struct subject *subject = &node->origins[finding->origin].subject;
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

static bool has_settled(struct node *node, struct sweep *sweep, const struct runner *runner) {
    uint64_t sampled_usec, bytes = watch_held_bytes(node, runner, &sampled_usec);

    if (bytes == 0)
        return true;
    if (bytes < sweep->lowest_bytes) {
        sweep->lowest_bytes = bytes;
        sweep->fell_usec = node->now.usec;
    }
    node_wake_at(node, sweep->fell_usec + LOOK_LIMIT_USEC);
    return sampled_usec >= sweep->fell_usec + VRAM_STILL_USEC ||
           node->now.usec >= sweep->fell_usec + LOOK_LIMIT_USEC;
}

static bool has_news(struct sweep *sweep, struct runner *runner, enum remedy_id id) {
    struct treatment *treatment = &sweep->treatments[id];
    uint64_t inputs = treatment_inputs(treatment, runner);

    if (treatment->task || inputs == sweep->planned_inputs[id] ||
        !treatment_look(treatment, runner, 0))
        return false;
    sweep->planned_inputs[id] = inputs;
    return treatment_plan(treatment, runner);
}

static void start_making_room(struct daemon *daemon, struct sweep *sweep, struct runner *runner) {
    const struct world *world = &daemon->node->world;

    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++)
        if (remedy_get(id)->stage == STAGE_BACKGROUND && daemon->ready &&
            !daemon->node->must_reshape && !is_making_room(daemon, false) &&
            has_news(sweep, runner, id)) {
            FOR_EACH(each, world->runners, world->n_runners)
                if (runner_is_swept(*each))
                    sweep_of(daemon, *each)->awaits_room = runner_has_full_disk(*each);
            treatment_start(&sweep->treatments[id], runner);
        }
}

static uint64_t count_cleaned(const struct sweep *sweep) {
    uint64_t count = 0;

    FOR_EACH(treatment, sweep->treatments, REMEDY_COUNT)
        count += treatment->n_cleaned;
    return count;
}

static void begin_look(struct sweep *sweep, uint64_t since_usec) {
    sweep->step = SWEEP_LOOKING;
    sweep->look_usec = since_usec;
    sweep->has_ended_some = false;
}

/* Returns false once it must wait for something. */
static bool take_step(struct daemon *daemon, struct sweep *sweep, struct runner *runner) {
    struct node *node = daemon->node;

    switch (sweep->step) {
    case SWEEP_IDLE:
        if (sweep->asked_usec <= sweep->served_usec)
            return false;
        sweep->serving_usec = sweep->asked_usec;
        sweep->n_turns = 0;
        begin_look(sweep, sweep->asked_usec);
        return true;
    case SWEEP_LOOKING:
        if (!look(node, sweep, runner))
            return false;
        start_stage(sweep, runner, STAGE_END);
        sweep->step = SWEEP_ENDING;
        return true;
    case SWEEP_ENDING:
        if (!stage_is_through(node, sweep, STAGE_END))
            return false;
        start_stage(sweep, runner, STAGE_TIDY);
        sweep->step = SWEEP_TIDYING;
        return true;
    case SWEEP_TIDYING:
        if (!stage_is_through(node, sweep, STAGE_TIDY))
            return false;
        sweep->step = SWEEP_SETTLING;
        sweep->lowest_bytes = UINT64_MAX;
        if (sweep->has_ended_some && ++sweep->n_turns < TURNS_MAX)
            begin_look(sweep, node->now.usec);
        return true;
    case SWEEP_SETTLING:
        if (!node_measure(node, runner, DEPTH_QUICK, MAX(sweep->look_usec, sweep->changed_usec)) &&
            node->now.usec < MAX(sweep->look_usec, sweep->changed_usec) + LOOK_LIMIT_USEC) {
            node_wake_at(node, MAX(sweep->look_usec, sweep->changed_usec) + LOOK_LIMIT_USEC);
            return false;
        }
        start_making_room(daemon, sweep, runner);
        if (must_await_room(daemon, sweep) || !has_settled(node, sweep, runner))
            return false;
        sweep->served_usec = sweep->serving_usec;
        sweep->step = SWEEP_IDLE;
        return true;
    }
    return false;
}

static void advance(struct daemon *daemon, struct sweep *sweep, struct runner *runner) {
    uint64_t n_cleaned = count_cleaned(sweep);

    if (n_cleaned != sweep->n_cleaned)
        sweep->changed_usec = daemon->node->now.usec;
    sweep->n_cleaned = n_cleaned;
    FOR_EACH(treatment, sweep->treatments, REMEDY_COUNT)
        COPY_STRING(treatment->runner, runner->name);
    while (take_step(daemon, sweep, runner))
        continue;
    runner->cleaning = sweep->step != SWEEP_IDLE;
}

bool sweep_request(struct daemon *daemon, struct runner *runner, uint64_t since_usec) {
    if (!runner_is_swept(runner))
        return true;

    struct sweep *sweep = sweep_of(daemon, runner);
    sweep->asked_usec = MAX(sweep->asked_usec, since_usec);
    advance(daemon, sweep, runner);
    return sweep->served_usec >= since_usec;
}

uint64_t sweep_quiet_since_usec(struct daemon *daemon, const struct runner *runner,
                                bool in_background) {
    if (!runner_is_swept(runner))
        return 0;

    const struct sweep *own = sweep_of(daemon, runner);
    uint64_t usec =
        own->step == SWEEP_IDLE && !must_await_room(daemon, own) ? own->changed_usec : USEC_NEVER;

    FOR_EACH_OF_STAGE(treatment, own, STAGE_TIDY)
        usec = treatment_is_pressing(treatment) ? USEC_NEVER : usec;
    FOR_EACH(sweep, daemon->sweeps, in_background ? daemon->n_sweeps : 0)
        FOR_EACH_OF_STAGE(treatment, *sweep, STAGE_BACKGROUND)
            usec =
                MAX(usec, treatment_is_pressing(treatment) ? USEC_NEVER : treatment->finished_usec);
    return usec;
}

bool sweep_lingers(struct daemon *daemon, const struct runner *runner) {
    const struct sweep *sweep = runner_is_swept(runner) ? sweep_of(daemon, runner) : NULL;

    FOR_EACH(treatment, sweep ? sweep->treatments : NULL, sweep ? REMEDY_COUNT : 0)
        if (treatment->task && treatment->remedy->stage != STAGE_BACKGROUND)
            return true;
    return false;
}

static void act_on_news(struct daemon *daemon, struct sweep *sweep, struct runner *runner) {
    for (enum remedy_id id = 0; id < REMEDY_COUNT; id++)
        if (remedy_get(id)->stage != STAGE_BACKGROUND && sweep->step == SWEEP_IDLE &&
            has_news(sweep, runner, id))
            sweep->asked_usec = daemon->node->now.usec;
    start_making_room(daemon, sweep, runner);
}

/* A hook waits only so long. What could take files from under its job must then end. */
static bool has_let_job_in(struct daemon *daemon, uint64_t since_usec) {
    const struct world *world = &daemon->node->world;

    uint64_t since_wall_usec = usec_between(now_usec() - since_usec, clock_usec(CLOCK_REALTIME));

    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_is_swept(*runner) && sweep_of(daemon, *runner)->awaits_room &&
            (*runner)->n_spans > 0 && (*runner)->spans->admitted_wall_usec > since_wall_usec)
            return true;
    return false;
}

static void sweep_free(struct sweep *sweep) {
    FOR_EACH(treatment, sweep->treatments, REMEDY_COUNT)
        treatment_done(treatment);
    free(sweep);
}

void sweeps_update(struct daemon *daemon) {
    struct node *node = daemon->node;

    FOR_EACH(each, node->world.runners, node->world.n_runners) {
        struct runner *runner = *each;

        runner->cleaning = false;
        if (!runner_is_swept(runner))
            continue;

        struct sweep *sweep = sweep_of(daemon, runner);
        sweep->wanted = true;
        /* A switch to observe mode ends what is under way. */
        FOR_EACH(treatment, sweep->treatments, REMEDY_COUNT)
            if (treatment->task &&
                (!runner_is_enforced(runner) || !treatment->remedy->is_on(&runner->settings) ||
                 (treatment->remedy->holds_jobs &&
                  has_let_job_in(daemon, treatment->started_usec))))
                task_set_deadline(treatment->task, 0);
        if (daemon->ready && !node->must_reshape)
            act_on_news(daemon, sweep, runner);
        advance(daemon, sweep, runner);
    }
    for (size_t i = daemon->n_sweeps; i-- > 0;) {
        if (daemon->sweeps[i]->wanted) {
            daemon->sweeps[i]->wanted = false;
            continue;
        }
        sweep_free(daemon->sweeps[i]);
        ARRAY_REMOVE(daemon->sweeps, daemon->n_sweeps, i);
    }
}

void sweeps_done(struct daemon *daemon) {
    FOR_EACH(sweep, daemon->sweeps, daemon->n_sweeps)
        sweep_free(*sweep);
    free(daemon->sweeps);
}
