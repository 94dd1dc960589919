#include "node/compute/obstacles.h"

#include "checks/gpu/activity.h"

bool testing_is_in_use(const struct node *node) {
    const struct settings *settings = node->world.settings;
    const struct compute *compute = &node->world.compute;

    return node->options.periodic && settings->daemon.mode == MODE_ENFORCE &&
           check_is_selected(node, CHECK_gpu_compute, settings) && !compute->is_halted &&
           (settings->compute.enabled == COMPUTE_YES ||
            (settings->compute.enabled == COMPUTE_AUTO && compute->is_armed));
}

static bool is_among(const pid_t *pids, size_t count, int64_t wanted) {
    FOR_EACH(pid, pids, count)
        if (*pid == wanted)
            return true;
    return false;
}

const char *obstacle_of_work(struct world *world, const struct gpu *gpu, enum idle_extent extent,
                             const pid_t *own_pids, size_t n_own_pids) {
    struct subject subject = subject_of_node(world);
    const struct holder_facts *holders = facts_holders(&subject);

    FOR_EACH(other, world->gpus, world->n_gpus) {
        if (other != gpu && extent != IDLE_NODE &&
            !(extent == IDLE_HIVE && gpus_share_hive(gpu, other)))
            continue;
        if (!gpu_is_idle(world, other))
            return "a job is running";

        subject.gpu = other;
        for (size_t i = 0; holders && i < holders->count; i++)
            if (holders->holdings[i].has_queue &&
                gpu_has_holding(&subject, &holders->holdings[i]) &&
                !is_among(own_pids, n_own_pids, holders->holdings[i].process.pid))
                return "a process is using a GPU";
    }
    return holders ? NULL : "it is not known whether the GPUs are in use";
}

/* Its hook would end the test, or it can take no job. */
static bool is_guarded(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    if (runner->stopped_by_us && runner->listener.pid == 0)
        return true;
    return runner->is_known && runner->settings.runner.enrolled && files && files->calls_our_hook;
}

static const char *obstacle_of_users(struct world *world, const struct gpu *gpu) {
    struct subject subject = subject_of_node(world);
    const struct listener_facts *listeners = facts_listeners(&subject);
    bool needs_hooks = world->settings->compute.needs_hooks;

    FOR_EACH(runner, world->runners, world->n_runners) {
        if (!runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0))
            continue;
        if ((*runner)->placement.hold)
            return "its runner is held";
        if ((*runner)->cleaning)
            return "what a job left is being cleaned up";
        if (needs_hooks && !is_guarded(world, *runner))
            return "a runner that may use it does not call our hook";
    }
    if (needs_hooks && (!listeners || listeners->n_hidden > 0))
        return "there may be runners that we cannot see";
    if (needs_hooks && world_has_pods(world) && !gpu_is_withheld(world, gpu) &&
        !world->cluster.is_tainted)
        return "any pod may be given it";
    FOR_EACH(logical, world->live.nodes, world->live.count)
        if (needs_hooks && streq(logical->address, gpu->address) &&
            pods_find_owner(last_pods(world), logical))
            return "a pod has it";
    return NULL;
}

const char *obstacle_unattended(struct node *node, const struct gpu *gpu) {
    struct subject subject = subject_of_node(&node->world);

    if (node->world.hold.is_set || node->recovery_needs != RECOVERY_NEEDS_NOTHING)
        return "the node is held, or is being recovered";
    if (world_find_gpu_hold(&node->world, gpu->address))
        return "it is held";
    if (gpu_find_holder(&subject, holding_is_stuck))
        return "the driver is clearing a process away";
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if ((finding->traits & TRAIT_OF_GPUS) && !finding->runner && !finding->invites_test &&
            (finding->measured == STATUS_FAIL || finding->pending) &&
            (!*finding->gpu || streq(finding->gpu, gpu->address)) &&
            !streq(finding->check, check_name(CHECK_gpu_compute)))
            return finding->pending ? "it is being measured" : "it has another fault";
    return obstacle_of_users(&node->world, gpu);
}

bool gpu_is_latched(const struct node *node, const char *address) {
    FOR_EACH(track, node->policy.tracks, node->policy.n_tracks)
        if (track_is_locked(track) && streq(track->check, check_name(CHECK_gpu_compute)) &&
            strstr(track->subject, address))
            return true;
    return false;
}
