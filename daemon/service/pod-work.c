#include "daemon/service/pod-work.h"

#include "checks/gpu/activity.h"
#include "probes/facts.h"

bool pods_have_sound_gpu(const struct node *node) {
    FOR_EACH(logical, node->world.live.nodes, node->world.live.count) {
        bool fails = false;

        FOR_EACH(finding, node->findings.items, node->findings.count)
            fails |= finding->status == STATUS_FAIL && finding_is_of_gpu(finding, logical->address);
        if (!fails && pods_find_owner(last_pods(&node->world), logical))
            return true;
    }
    return false;
}

/* By now, every process that is left is stuck. */
static bool has_stuck_process(const struct world *world, const struct holder_facts *holders,
                              const struct pod *pod) {
    FOR_EACH(logical, world->live.nodes, world->live.count)
        for (size_t i = 0; holders && i < holders->count; i++)
            if (holders->holdings[i].gpu_id == logical->gpu_id &&
                pods_find_owner(last_pods(world), logical) == pod)
                return true;
    return false;
}

/* A process that is stuck in the driver, and keeps its pod from ending, is what the command is for.
 */
const char *pods_find_obstacle(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct holder_facts *holders = facts_holders(&subject);

    if (world->settings->kubernetes.enabled && world->settings->kubernetes.taint &&
        !world->cluster.is_tainted)
        return "the taint is not confirmed yet";
    if (!holders && world->live.count > 0)
        return "it is not known whether a process uses a GPU";
    for (size_t i = 0; holders && i < holders->count; i++)
        if (!holding_is_stuck(&holders->holdings[i]))
            return "a process still uses a GPU";

    /* Between its steps, or while it compiles, a job has no process on its GPU. */
    FOR_EACH(logical, world->live.nodes, world->live.count) {
        const struct pod *pod = pods_find_owner(last_pods(world), logical);

        if (pod && !has_stuck_process(world, holders, pod))
            return "a pod still has a GPU";
    }
    return NULL;
}
