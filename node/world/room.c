#include "node/world/room.h"

#include "probes/pod/job-pods.h"

/* Why a GPU is unfit, from the most lasting reason to the least. */
enum unfitness {
    UNFIT_HELD,
    UNFIT_LATCHED,
    UNFIT_FOR_NOW,
    UNFITNESS_COUNT,
};

/* The sequence in which runners get the free GPUs. */
enum turn {
    TURN_RUNNING, /* the job has begun, and its pod is on its way */
    TURN_STARTING,
    TURN_LISTENING,
    TURN_AT_GATE,
    TURN_NONE,
};

static enum turn find_turn(const struct runner *runner) {
    const struct job *job = runner_live_job(runner);

    if (job_pods_need_here(&runner->job_pods) == 0 || runner->job_pods.n_gpus > 0 ||
        job_is_ending(job))
        return TURN_NONE;
    if (job)
        return job_is_starting(job) ? TURN_STARTING : TURN_RUNNING;
    return runner->listener.pid > 0 ? TURN_LISTENING : TURN_AT_GATE;
}

static bool is_unfit(const struct world *world, const struct findings *findings,
                     const struct gpu *gpu, enum unfitness reason) {
    if (reason == UNFIT_HELD)
        return world_find_gpu_hold(world, gpu->address);
    FOR_EACH(finding, findings->items, findings->count) {
        bool fails = finding->status == STATUS_FAIL;

        if (finding_is_of_gpu(finding, gpu->address) &&
            (reason == UNFIT_LATCHED ? fails && finding->latched
                                     : fails || finding->measured == STATUS_FAIL ||
                                           (finding->delays_return && !finding->overruled)))
            return true;
    }
    return false;
}

/* A pod whose label has not been read may be the one that a running job has a share set aside for.
 * Its GPUs count as free, or they would be subtracted twice. */
static bool is_free(const struct world *world, const struct kfd_node *node) {
    const struct pod *owner = pods_find_owner(last_pods(world), node);

    return !owner || (!pod_labels_find(&world->cluster.labels, owner->uid) &&
                      !pod_is_runner(world, owner) && pod_may_do_a_job(world, owner));
}

/* Shares out the GPUs that are not `unfit`. A runner that comes up short lacks those in `blamed`,
 * unless it lacks others already. Where nothing withholds an unfit GPU, any pod may be given it,
 * and no runner has room. */
static void share_out(struct world *world, uint64_t unfit, uint64_t blamed) {
    size_t n_fit = 0, n_free = 0;
    bool is_unfit_on_offer = false;

    FOR_EACH(node, world->live.nodes, world->live.count) {
        int index = world_find_gpu(world, node->address);

        if (index >= 0 && (unfit & BIT(index))) {
            is_unfit_on_offer |= pods_may_get(world, node);
            continue;
        }
        n_fit++;
        n_free += is_free(world, node);
    }
    if (is_unfit_on_offer && !world->cluster.is_polled)
        n_free = 0;
    for (enum turn turn = 0; turn < TURN_NONE; turn++)
        FOR_EACH(runner, world->runners, world->n_runners) {
            struct job_pods *pods = &(*runner)->job_pods;

            if (find_turn(*runner) != turn)
                continue;
            /* A job that has begun may have its GPUs already, and must not be told of a fault in
             * another. */
            if (pods->n_wanted > (turn == TURN_RUNNING ? n_fit : n_free))
                pods->lacked_gpus = pods->lacked_gpus ?: blamed;
            else
                n_free -= MIN(n_free, pods->n_wanted);
        }
}

/* The reasons are added one at a time, and the one that tips the balance is blamed. So a job waits
 * for leftover VRAM to go, and is not refused for a latch that it could have done without. */
void room_update(struct world *world, const struct findings *findings) {
    bool is_asked_for = false;
    uint64_t unfit = 0;

    FOR_EACH(runner, world->runners, world->n_runners) {
        (*runner)->job_pods.lacked_gpus = 0;
        is_asked_for |= find_turn(*runner) != TURN_NONE;
    }
    for (enum unfitness reason = 0; is_asked_for && reason < UNFITNESS_COUNT; reason++) {
        uint64_t added = 0;

        for (size_t i = 0; i < world->n_gpus; i++)
            if (!(unfit & BIT(i)) && is_unfit(world, findings, &world->gpus[i], reason))
                added |= BIT(i);
        unfit |= added;
        if (added)
            share_out(world, unfit, added);
    }
}
