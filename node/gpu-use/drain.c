#include "node/gpu-use/drain.h"

#include "checks/gpu/activity.h"
#include "node/private.h"

static bool covers_runner(const struct world *world, const struct hold *hold,
                          const struct runner *runner) {
    return hold == &world->hold || hold == &runner->hold || gpu_hold_touches(world, hold, runner);
}

static bool covers_gpu(const struct world *world, const struct hold *hold, const struct gpu *gpu) {
    return hold == &world->hold || streq(hold->gpu, gpu->address);
}

/* Returns why a hold cannot keep this runner from taking a job, or NULL if it can. */
static const char *find_gap(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = last_runner_files(&subject);

    /* An ephemeral runner has no listener between two jobs. A pod has none at our gate. */
    if ((runner->listener.pid == 0 && (!runner->ephemeral || runner_is_pod(runner))) ||
        !runner->is_known || runner_may_be_stopped(runner))
        return NULL;
    if (!runner->settings.runner.enrolled)
        return "it is not enrolled";
    return files && files->calls_our_hook ? NULL
                                          : "we may not stop it, and it does not call our hook";
}

static char *find_work(const struct runner *runner) {
    const struct job *job = runner_live_job(runner);

    if (job && !(job_is_waiting(job) && runner->is_held_out))
        return xasprintf("the job on %s to end", runner->name);
    if (runner->cleaning && !job)
        return xasprintf("the cleanup on %s to end", runner->name);
    if (!runner->settings.runner.enrolled ||
        (runner->is_held_out && (runner->is_at_rest || !runner_may_be_stopped(runner))))
        return NULL;
    return xasprintf("%s, which is %s", runner->name,
                     runner->listener.pid > 0 || runner->is_held_out ? "stopping" : "starting");
}

/* A job's containers and daemons do not descend from its worker, so any process that began after a
 * live worker counts. */
static bool may_be_of_job(const struct world *world, const struct holding *holding) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_live_job(*runner) &&
            holding->process.start_ticks >= runner_worker(*runner).start_ticks)
            return true;
    return holding->worker.pid > 0;
}

static bool is_used_by_job(const struct subject *subject) {
    FOR_EACH_HOLDING(holding, subject)
        if (may_be_of_job(subject->world, holding))
            return true;
    return false;
}

static char *find_gpu_work(struct world *world, struct gpu *gpu) {
    struct subject subject = subject_of_gpu(world, gpu);

    if (gpu_is_under_test(world, gpu))
        return xasprintf("the test on %s to end", gpu->address);
    /* A job may use a GPU that its runner was not given. */
    if (is_used_by_job(&subject))
        return xasprintf("the job that uses %s to end", gpu->address);
    const struct pod *pod = pods_find_stranger(world, gpu);

    return pod ? xasprintf("pod %s/%s to end", pod->namespace, pod->name) : NULL;
}

struct drain drain_assess(struct node *node, const struct hold *hold) {
    struct world *world = &node->world;
    struct drain drain = {0};

    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!covers_runner(world, hold, *runner))
            continue;
        const char *gap = find_gap(world, *runner);

        if (gap && !drain.obstacle)
            drain.obstacle =
                xasprintf("runner %s can still take jobs, since %s", (*runner)->name, gap);
        drain.waiting = drain.waiting ?: find_work(*runner);
    }
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (!drain.waiting && covers_gpu(world, hold, gpu))
            drain.waiting = find_gpu_work(world, gpu);
    if (!drain.waiting && (!node->is_ready || (hold == &world->hold && !node->is_drained)))
        drain.waiting = xstrdup("the measurements to end");
    return drain;
}

void drain_done(struct drain *drain) {
    free(drain->waiting);
    free(drain->obstacle);
}
