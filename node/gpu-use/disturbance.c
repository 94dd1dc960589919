#include "node/gpu-use/disturbance.h"

#include "checks/gpu/activity.h"
#include "node/compute/run.h"

static bool has_site_command(const struct world *world, const struct gpu *gpu) {
    FOR_EACH(site, world->sites, world->n_sites)
        if ((*site)->state != SITE_RESTING && streq((*site)->gpu, gpu->address))
            return true;
    return false;
}

static bool is_our_test(const struct node *node, const struct holding *holding) {
    FOR_EACH(run, node->tester.runs, node->tester.n_runs)
        if ((*run)->pid == holding->process.pid)
            return true;
    return false;
}

/* A site command's processes cannot be told from others on the host, but are in no job or pod. */
static bool is_at_work(const struct node *node, const struct holding *holding,
                       bool may_be_site_command) {
    if (is_our_test(node, holding) || !holding->has_queue)
        return false;
    return !may_be_site_command || holding->worker.pid > 0 ||
           pods_find(last_pods(&node->world), holding->pod) != NULL;
}

static const char *find_work(struct node *node, const struct gpu *gpu,
                             struct disturbance disturbance) {
    struct world *world = &node->world;
    struct subject subject = subject_of_node(world);
    const struct holder_facts *holders = facts_holders(&subject);

    FOR_EACH(other, world->gpus, world->n_gpus) {
        if (other != gpu && disturbance.extent != IDLE_NODE &&
            !(disturbance.extent == IDLE_HIVE && gpus_share_hive(gpu, other)))
            continue;
        if (!gpu_is_idle(world, other))
            return "a job is running";

        subject.gpu = other;
        bool may_be_site_command = other == gpu && has_site_command(world, gpu);
        for (size_t i = 0; holders && i < holders->count; i++)
            if (gpu_has_holding(&subject, &holders->holdings[i]) &&
                is_at_work(node, &holders->holdings[i], may_be_site_command))
                return "a process is using a GPU";
    }
    return holders ? NULL : "it is not known whether the GPUs are in use";
}

static const char *find_claim(struct node *node, const struct gpu *gpu) {
    struct world *world = &node->world;

    if (world->hold.is_set || node->recovery_needs != RECOVERY_NEEDS_NOTHING)
        return "the node is held, or is being recovered";
    if (world_find_gpu_hold(world, gpu->address))
        return "it is held";
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->placement.hold && runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0))
            return "its runner is held";
    /* Between its steps, or while it compiles, a pod has no process on its GPU. */
    return pods_find_stranger(world, gpu) ? "a pod has it" : NULL;
}

/* What would spoil the result, or be hidden by it. */
static const char *find_trouble(struct node *node, const struct gpu *gpu) {
    struct world *world = &node->world;
    struct subject subject = subject_of_node(world);

    if (gpu_find_holder(&subject, holding_is_stuck))
        return "the driver is clearing a process away";
    FOR_EACH(finding, node->findings.items, node->findings.count)
        if ((finding->traits & TRAIT_OF_GPUS) && !finding->runner && !finding->invites_test &&
            (finding->measured == STATUS_FAIL || finding->pending) &&
            (!*finding->gpu || streq(finding->gpu, gpu->address)) &&
            !streq(finding->check, check_name(CHECK_gpu_compute)))
            return finding->pending ? "it is being measured" : "it has another fault";
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->cleaning && runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0))
            return "what a job left is being cleaned up";
    return NULL;
}

/* True if no job can meet a test: the runner calls our hook, or we stopped it. */
static bool is_guarded(struct world *world, struct runner *runner) {
    struct subject subject = subject_of_runner(world, runner);
    const struct runner_file_facts *files = facts_runner_files(&subject);

    if (runner->stopped_by_us && runner->listener.pid == 0)
        return true;
    return runner->is_known && runner->settings.runner.enrolled && files && files->calls_our_hook;
}

static const char *find_unguarded_user(struct world *world, const struct gpu *gpu) {
    struct subject subject = subject_of_node(world);
    const struct listener_facts *listeners = facts_listeners(&subject);

    FOR_EACH(runner, world->runners, world->n_runners)
        if (runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0) && !is_guarded(world, *runner))
            return "a runner that may use it does not call our hook";
    if (!listeners || listeners->n_hidden > 0)
        return "there may be runners that we cannot see";
    if (world_has_pods(world) && !gpu_is_withheld(world, gpu) && !world->cluster.is_tainted)
        return "any pod may be given it";
    FOR_EACH(logical, world->live.nodes, world->live.count)
        if (streq(logical->address, gpu->address) && pods_find_owner(last_pods(world), logical))
            return "a pod has it";
    return NULL;
}

const char *gpu_find_obstacle(struct node *node, const struct gpu *gpu,
                              struct disturbance disturbance) {
    if (node->recovery_needs == RECOVERY_NEEDS_GPUS_LEFT_ALONE)
        return "the recovery command is at work";
    const char *obstacle = find_work(node, gpu, disturbance);

    if (obstacle || disturbance.is_ordered)
        return obstacle;
    obstacle = find_claim(node, gpu);
    if (obstacle || disturbance.has_begun)
        return obstacle;
    obstacle = find_trouble(node, gpu);
    return obstacle || !disturbance.needs_hooks ? obstacle : find_unguarded_user(&node->world, gpu);
}
