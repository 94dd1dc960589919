#include "checks/gpu/tally.h"

#include "checks/ownership.h"

/* A process that has left its worker's tree still has the runner's name in its environment. */
static bool is_of_job(struct world *world, const struct holding *holding, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    if (holding->worker.pid > 0)
        return process_id_equal(holding->worker, runner_worker(runner));
    return files &&
           holding->marks.runner_digest == digest_string(DIGEST_START, files->agent_name) &&
           holding->process.start_ticks >= runner_worker(runner).start_ticks &&
           !job_is_starting(runner_live_job(runner));
}

static bool is_named(const struct world *world, size_t gpu, uint32_t partition) {
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->scope.source != SCOPE_ALL && runner_uses_gpu(*runner, gpu, partition))
            return true;
    return false;
}

/* A runner that names no GPUs was given only those that no other names. */
static bool was_given(const struct world *world, const struct runner *runner, size_t gpu,
                      uint32_t partition) {
    return runner_uses_gpu(runner, gpu, partition) &&
           (runner->scope.source != SCOPE_ALL || !is_named(world, gpu, partition));
}

/* For a holder that nothing proves to be anyone's. */
static enum owner guess_owner(struct world *world, const struct holding *holding, size_t gpu,
                              uint32_t partition, const struct runner **ret_runner) {
    enum owner guess = holding->worker.pid > 0   ? OWNER_LIVE_JOB
                       : holding->marks.from_job ? OWNER_FINISHED_JOB
                                                 : OWNER_STRANGER;

    if (holding->exited)
        return OWNER_NOBODY;
    FOR_EACH(each, world->runners, world->n_runners) {
        const struct runner *runner = *each;

        if (!runner_live_job(runner))
            continue;
        bool given = was_given(world, runner, gpu, partition);

        if (is_of_job(world, holding, *each)) {
            *ret_runner = runner;
            return job_is_ending(runner_live_job(runner)) ? OWNER_ENDING_JOB
                   : given                                ? OWNER_LIVE_JOB
                                                          : OWNER_INTRUDER;
        }
        /* A job's containers and daemons do not descend from its worker. What began on its GPU
         * during the job gets the benefit of the doubt; if it names no GPUs, only a container. */
        if (holding->worker.pid > 0 ||
            (runner->scope.source == SCOPE_ALL && !*holding->container) ||
            holding->process.start_ticks < runner_worker(runner).start_ticks)
            continue;
        if (!given)
            guess = guess == OWNER_STRANGER && *holding->container ? OWNER_UNTRACED : guess;
        else if (job_runs_steps(runner_live_job(runner)))
            guess = OWNER_LIVE_JOB;
        else if (job_is_ending(runner_live_job(runner)) && guess != OWNER_LIVE_JOB)
            guess = OWNER_ENDING_JOB;
    }
    return guess;
}

/* On cgroup v2, the containers of a pod's Docker sidecar lie outside the pod's cgroup. Without the
 * kubelet's word, a GPU that no runner has may have been given to any other pod. */
static bool is_pods_own(const struct world *world, const struct holding *holding,
                        const struct kfd_node *node, size_t gpu) {
    const struct pod *owner = pods_find_owner(last_pods(world), node);

    if (owner && *holding->pod)
        return !*owner->uid || streq(owner->uid, holding->pod);
    if (owner)
        return *holding->container && holding->start_wall_usec >= owner->made_wall_usec;
    if (!*holding->pod || !world_has_pods(world))
        return false;
    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_uses_gpu(*runner, gpu, UINT32_C(1) << node->partition) && *(*runner)->pod)
            return streq((*runner)->pod, holding->pod);
    return !pods_have_plugin(world);
}

static enum owner find_owner(struct world *world, const struct holding *holding, size_t gpu,
                             uint32_t partition, const struct runner **ret_runner) {
    const struct container *container;
    struct claim claim =
        holding->worker.pid > 0 ? (struct claim){0} : claim_holding(world, holding, &container);

    if (claim.kind == CLAIM_NONE)
        return guess_owner(world, holding, gpu, partition, ret_runner);
    *ret_runner = claim.runner;
    if (job_is_ending(runner_live_job(claim.runner)) && claim.job == claim.runner->jobs)
        return OWNER_ENDING_JOB;
    if (claim.kind == CLAIM_FINISHED)
        return OWNER_FINISHED_JOB;
    return was_given(world, claim.runner, gpu, partition) ? OWNER_LIVE_JOB : OWNER_INTRUDER;
}

static void count_holding(struct world *world, const struct holding *holding,
                          const struct kfd_node *node, size_t gpu, struct tally *tally) {
    uint32_t partition = UINT32_C(1) << node->partition;
    const struct runner *runner = NULL;
    bool is_of_pod = is_pods_own(world, holding, node, gpu);
    enum owner owner =
        is_of_pod ? OWNER_LIVE_JOB : find_owner(world, holding, gpu, partition, &runner);

    if (owner == OWNER_NOBODY) {
        tally->dead_bytes += holding->bytes;
        return;
    }
    if (owner == OWNER_INTRUDER) {
        tally->intruding_bytes += holding->bytes;
        tally->intruded |= partition;
    }
    if (owner == OWNER_INTRUDER &&
        (!tally->intrusion || holding->bytes > tally->intrusion->bytes)) {
        tally->intrusion = holding;
        tally->intruder = runner;
    }
    if (owner == OWNER_LIVE_JOB || owner == OWNER_INTRUDER) {
        tally->live |= owner == OWNER_LIVE_JOB && (is_named(world, gpu, partition) || is_of_pod);
        tally->live_bytes += holding->bytes;
        return;
    }
    tally->n_held++;
    tally->held_bytes += holding->bytes;
    tally->partition_bytes[__builtin_ctz(partition)] += holding->bytes;
    tally->ending_bytes += owner == OWNER_ENDING_JOB ? holding->bytes : 0;
    if (!tally->largest || holding->bytes > tally->largest->bytes) {
        tally->largest = holding;
        tally->largest_owner = owner;
    }
}

struct tally tally_take(const struct subject *subject, size_t gpu) {
    const struct holder_facts *holders = facts_holders(subject);
    struct world *world = subject->world;
    struct tally tally = {0};

    if (!holders)
        return tally;
    FOR_EACH(node, world->live.nodes, world->live.count) {
        if (!streq(node->address, subject->gpu->address))
            continue;
        FOR_EACH(holding, holders->holdings, holders->count)
            if (holding->gpu_id == node->gpu_id)
                count_holding(world, holding, node, gpu, &tally);
    }
    return tally;
}
