/* The remedy for a clock lock or a raised power cap that a job has left. tuning-notes.h has the
 * proof. A lowered cap stays, since an operator may have lowered it to protect the machine. */
#include "daemon/cleanup/remedies/remedy.h"
#include "node/gpu-use/disturbance.h"

/* The level that the driver starts with, at which no clock is locked. */
#define DEFAULT_LEVEL "auto"

static bool watches_gpu(const struct subject *of_runner, const struct gpu *gpu) {
    const struct tuning_note *note = tuning_find_note(of_runner->world, gpu);
    const struct runner *runner = of_runner->runner;

    if (!note || note->phase == TUNING_IN_USE || note->phase == TUNING_AWAITS_FIRST_READING)
        return false;
    return (note->sole_job.pid > 0 && runner_find_job(runner, note->sole_job)) ||
           (note->level_job.pid > 0 && runner_find_job(runner, note->level_job)) ||
           (note->cap_job.pid > 0 && runner_find_job(runner, note->cap_job));
}

static bool may_write(const struct remedy_input *input, const struct subject *of_gpu) {
    return !gpu_find_obstacle(
        input->node, of_gpu,
        (struct disturbance){.kind = DISTURBANCE_TUNING, .tidied_runner = input->subject.runner});
}

static void add_target(const struct remedy_input *input, struct targets *targets,
                       struct process_id worker, struct tuning_change change) {
    const struct job *job = worker.pid > 0 ? runner_find_job(input->subject.runner, worker) : NULL;
    struct claim claim = {.job = job, .proof = "it changed while the job had that GPU alone"};

    if (!job)
        return;
    _cleanup_free_ char *what = tuning_describe(&change);
    struct target *target = targets_add(targets, claim, what, "%s", what);

    if (target) {
        target->tuning = change;
        target->number = (uint64_t)worker.pid;
    }
}

static void plan(const struct remedy_input *input, struct targets *targets) {
    struct world *world = input->subject.world;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        const struct tuning_note *note = tuning_find_note(world, gpu);
        struct subject subject = subject_of_gpu(world, gpu);
        struct tuning_change level, cap;

        if (!note || (note->level_job.pid == 0 && note->cap_job.pid == 0) ||
            !tuning_find_change(input->node, &subject, &level) ||
            (input->may_act && !may_write(input, &subject)))
            continue;
        cap = level;
        level.to.cap_watts = 0;
        *cap.to.level = '\0';
        if (*level.to.level && streq(level.from.level, note->seen.level) &&
            !streq(level.from.level, DEFAULT_LEVEL))
            add_target(input, targets, note->level_job, level);
        if (cap.to.cap_watts && cap.from.cap_watts == note->seen.cap_watts &&
            cap.from.cap_watts > MAX(cap.to.cap_watts, note->before.cap_watts))
            add_target(input, targets, note->cap_job, cap);
    }
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    struct world *world = input->subject.world;

    for (size_t i = 0; i < targets->count; i++) {
        const struct tuning_change *change = &targets->items[i].tuning;
        int index = world_find_gpu(world, change->gpu);

        if (index < 0)
            continue;
        struct subject subject = subject_of_gpu(world, &world->gpus[index]);

        /* The plan may be a grace period old, and a neighbour's job may have begun since. */
        if (!may_write(input, &subject))
            continue;
        int r = tuning_restore(world, change);

        if (r == -ESTALE)
            work->outcomes[i].kind = OUTCOME_NEEDLESS;
        else if (r < 0)
            outcome_set(&work->outcomes[i], OUTCOME_FAILED, "%s", error_text(r));
        else
            outcome_set(&work->outcomes[i], OUTCOME_CLEANED, "set back");
    }
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.tuning;
}

const struct remedy remedy_tuning = {
    .name = "tuning",
    .phase = PHASE_TIDY,
    .needs = PROBE_BIT(gpu_tuning) | PROBE_BIT(holders),
    .timeout_usec = 10 * USEC_PER_SEC,
    .is_on = is_on,
    .watches_gpu = watches_gpu,
    .plan = plan,
    .apply = apply,
};
