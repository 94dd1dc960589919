#include "node/gpu-use/disturbance.h"

#include "checks/gpu/activity.h"
#include "node/compute/run.h"
#include "node/private.h"

const char obstacle_other_test[] = "another test comes first";
const char obstacle_hold[] = "an operator has placed a hold";
const char obstacle_runner_at_work[] = "a runner is still at work";

static bool is_our_test(const struct node *node, const struct holding *holding) {
    FOR_EACH(run, node->tester.runs, node->tester.n_runs)
        if ((*run)->pid == holding->process.pid)
            return true;
    return false;
}

/* A site command's processes cannot be told from others on the host. While one runs, only a process
 * of a job or a pod counts as work. */
static bool is_at_work(const struct node *node, const struct holding *holding,
                       bool may_be_site_command) {
    if (is_our_test(node, holding) || !holding->has_queue)
        return false;
    return !may_be_site_command || holding->worker.pid > 0 ||
           pods_find(last_pods(&node->world), holding->pod) != NULL;
}

static const char *find_work(const struct node *node, const struct subject *subject,
                             enum idle_extent extent) {
    struct world *world = subject->world;
    const struct gpu *gpu = subject->gpu;

    FOR_EACH(other, world->gpus, world->n_gpus) {
        if (other != gpu && extent != IDLE_NODE &&
            !(extent == IDLE_HIVE && gpus_share_hive(gpu, other)))
            continue;
        if (!gpu_is_idle(world, other))
            return "a job is running";

        struct subject of_other = subject_of_gpu(world, other);
        bool may_be_site_command =
            other == gpu && gpu_occupant(world, gpu) == OCCUPANT_SITE_COMMAND;
        FOR_EACH_HOLDING(holding, &of_other)
            if (is_at_work(node, holding, may_be_site_command))
                return "a process is using a GPU";
    }
    return facts_holders(subject) ? NULL : "it is not known whether the GPUs are in use";
}

const char *gpu_find_hold_obstacle(const struct world *world, const struct gpu *gpu) {
    if (world->hold.is_set)
        return obstacle_hold;
    if (world_find_gpu_hold(world, gpu->address))
        return "it is held";
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->placement.hold && runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0))
            return "its runner is held";
    return NULL;
}

/* Looks for someone who has a right to the GPU, though nothing of theirs runs on it now. */
static const char *find_claim(const struct node *node, const struct gpu *gpu) {
    const struct world *world = &node->world;
    const char *hold = gpu_find_hold_obstacle(world, gpu);

    if (world->hold.is_set || node->recovery_needs != RECOVERY_NEEDS_NOTHING)
        return "the node is held, or is being recovered";
    if (hold)
        return hold;
    /* Between its steps, or while it compiles, a pod has no process on its GPU. */
    return pods_find_stranger(world, gpu) ? "a pod has it" : NULL;
}

/* Looks for anything that would spoil a test's result, or that the test would hide. */
static const char *find_trouble(struct world *world, const struct gpu *gpu) {
    struct subject subject = subject_of_node(world);

    if (gpu_find_holder(&subject, holding_is_stuck))
        return "the driver is clearing a process away";
    if (gpu->test_spoiler)
        return gpu->test_spoiler;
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
    return pods_have_unknown_claim(last_pods(world)) ? "a pod may have it by a claim" : NULL;
}

static const char *find_test_obstacle(const struct node *node, const struct subject *subject,
                                      struct disturbance test) {
    struct world *world = subject->world;
    const struct gpu *gpu = subject->gpu;

    if (node->recovery_needs == RECOVERY_NEEDS_GPUS_LEFT_ALONE)
        return "a repair is at work";

    const char *obstacle = find_work(node, subject, test.extent);
    if (!obstacle && !test.is_by_operator)
        obstacle = find_claim(node, gpu);
    if (obstacle || test.has_begun)
        return obstacle;

    if (!test.is_by_operator)
        obstacle = find_trouble(world, gpu);
    if (!obstacle && !test.is_by_operator && test.needs_hooks)
        obstacle = find_unguarded_user(world, gpu);
    if (!obstacle && gpu_is_under_test(world, gpu))
        obstacle = obstacle_other_test;
    return obstacle;
}

static bool has_stuck_process(const struct world *world, const struct holder_facts *holders,
                              const struct pod *pod) {
    FOR_EACH(logical, world->live.nodes, world->live.count)
        for (size_t i = 0; holders && i < holders->count; i++)
            if (holders->holdings[i].gpu_id == logical->gpu_id &&
                holding_is_stuck(&holders->holdings[i]) &&
                pods_find_owner(last_pods(world), logical) == pod)
                return true;
    return false;
}

/* A process that is stuck in the driver does not count as work, and nor does the pod that it keeps
 * from ending, since a reset is the cure for both. */
static const char *find_other_work(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct holder_facts *holders = facts_holders(&subject);

    if (world->settings->kubernetes.enabled && world->settings->kubernetes.taint &&
        !world->cluster.is_tainted)
        return "the taint is not confirmed yet";
    if (!holders && world->live.count > 0)
        return "it is not known whether a process uses a GPU";
    for (size_t i = 0; holders && i < holders->count; i++)
        if (holding_forbids_reset(&holders->holdings[i]))
            return "a process still uses a GPU";

    /* Between its steps, or while it compiles, a job has no process on its GPU. */
    FOR_EACH(logical, world->live.nodes, world->live.count) {
        const struct pod *pod = pods_find_owner(last_pods(world), logical);

        if (pod && !has_stuck_process(world, holders, pod))
            return "a pod still has a GPU";
    }
    return pods_have_unknown_claim(last_pods(world)) ? "a pod still has a GPU by a claim" : NULL;
}

static const char *find_reset_obstacle(struct world *world) {
    if (world->hold.is_set)
        return obstacle_hold;
    FOR_EACH(runner, world->runners, world->n_runners)
        if ((*runner)->hold.is_set)
            return obstacle_hold;
    FOR_EACH(runner, world->runners, world->n_runners)
        if (!(*runner)->is_at_rest || (*runner)->cleaning)
            return obstacle_runner_at_work;
    return find_other_work(world);
}

static const char *find_tuning_obstacle(const struct node *node, const struct subject *subject,
                                        const struct runner *tidied_runner) {
    const struct world *world = subject->world;
    const struct gpu *gpu = subject->gpu;
    const char *obstacle = gpu_find_hold_obstacle(world, gpu);

    if (obstacle)
        return obstacle;
    FOR_EACH(runner, world->runners, world->n_runners) {
        const struct job *job = runner_live_job(*runner);

        if (job && runner_uses_gpu(*runner, (size_t)(gpu - world->gpus), 0) &&
            !(*runner == tidied_runner && (job_is_waiting(job) || job_is_over(job))))
            return "a job is running";
    }
    FOR_EACH_HOLDING(holding, subject)
        if (is_at_work(node, holding, false))
            return "a process is using a GPU";
    if (pods_find_stranger(world, gpu))
        return "a pod has it";
    return facts_holders(subject) ? NULL : "it is not known whether the GPUs are in use";
}

static const char *find_probe_obstacle(const struct node *node) {
    if (!node->paused)
        return NULL;
    if (node->recovery_needs == RECOVERY_NEEDS_GPUS_LEFT_ALONE)
        return "a repair is at work, so no GPU is touched";
    return "the node is held, so no GPU is touched";
}

const char *gpu_find_obstacle(const struct node *node, const struct subject *subject,
                              struct disturbance disturbance) {
    if (disturbance.kind == DISTURBANCE_PROBE)
        return find_probe_obstacle(node);
    if (disturbance.kind == DISTURBANCE_TUNING)
        return find_tuning_obstacle(node, subject, disturbance.tidied_runner);
    if (disturbance.kind == DISTURBANCE_RESET)
        return find_reset_obstacle(subject->world);
    return find_test_obstacle(node, subject, disturbance);
}
