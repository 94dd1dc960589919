/* What the kubelet says of its pods and their GPUs. */
#pragma once

#include "model/world.h"

#define PODS_MAX 1024

/* The plugin's resource is amd.com/gpu, or a partition mode's, such as amd.com/cpx_nps4. AMD's
 * network adapters have the same prefix. Returns what follows it for a GPU, or else NULL. */
static inline const char *after_gpu_resource_prefix(const char *resource) {
    const char *name = after_prefix(resource, "amd.com/");

    return name && !after_prefix(name, "nic") && !after_prefix(name, "vnic") ? name : NULL;
}

struct pod {
    char uid[POD_UID_SIZE]; /* empty until it has a sandbox */
    char namespace[64], name[254];
    uint64_t made_wall_usec;
};

struct pod_facts {
    bool has_kubelet;
    bool has_unknown_claim; /* a pod has a GPU by a claim, and we cannot tell which */
    size_t n_offered, n_allotted, n_claimed, count;
    char offered[KFD_NODES_MAX][DEVICE_ID_SIZE]; /* the GPUs that it takes for healthy */
    struct allotment {
        char device[DEVICE_ID_SIZE];
        size_t pod;
    } allotted[KFD_NODES_MAX]; /* by the device plugin */
    struct claimed_gpu {
        uint32_t render_minor;
        uint32_t pod;
    } claimed[PODS_MAX]; /* through DRA, where pods can share a GPU */
    struct pod pods[PODS_MAX];
};

/* The last facts that were read, since pods keep their GPUs while the kubelet restarts. May be
 * NULL, which the functions below accept. */
static inline const struct pod_facts *last_pods(const struct world *world) {
    return world->samples[PROBE_pods] ? world->samples[PROBE_pods]->last_facts : NULL;
}

static inline const struct pod *pods_find(const struct pod_facts *facts, const char *uid) {
    for (size_t i = 0; facts && *uid && i < facts->count; i++)
        if (streq(facts->pods[i].uid, uid))
            return &facts->pods[i];
    return NULL;
}

/* Of several pods that share a claim, this returns the first. */
static inline const struct pod *pods_find_owner(const struct pod_facts *facts,
                                                const struct kfd_node *node) {
    for (size_t i = 0; facts && i < facts->n_allotted; i++)
        if (streq(facts->allotted[i].device, node->device))
            return &facts->pods[facts->allotted[i].pod];
    for (size_t i = 0; facts && i < facts->n_claimed; i++)
        if (facts->claimed[i].render_minor == node->render_minor)
            return &facts->pods[facts->claimed[i].pod];
    return NULL;
}

/* Whether the kubelet has given this GPU to the pod with that UID. */
static inline bool pod_has_gpu(const struct pod_facts *facts, const char *uid,
                               const struct kfd_node *node) {
    const struct pod *owner = *uid ? pods_find_owner(facts, node) : NULL;

    for (size_t i = 0; owner && i < facts->n_claimed; i++)
        if (facts->claimed[i].render_minor == node->render_minor &&
            streq(facts->pods[facts->claimed[i].pod].uid, uid))
            return true;
    return owner && streq(owner->uid, uid);
}

static inline bool pods_have_unknown_claim(const struct pod_facts *facts) {
    return facts && facts->has_unknown_claim;
}

/* A pod that has a part of this GPU and is no runner, so that no hook tells of its work; or NULL.
 */
static inline const struct pod *pods_find_stranger(const struct world *world,
                                                   const struct gpu *gpu) {
    FOR_EACH(node, world->live.nodes, world->live.count) {
        const struct pod *pod =
            streq(node->address, gpu->address) ? pods_find_owner(last_pods(world), node) : NULL;

        FOR_EACH(runner, world->runners, world->n_runners)
            if (pod && *pod->uid && streq((*runner)->pod, pod->uid))
                pod = NULL;
        if (pod)
            return pod;
    }
    return NULL;
}

/* Whether a device plugin hands the GPUs out. */
static inline bool pods_have_plugin(const struct world *world) {
    const struct pod_facts *facts = last_pods(world);

    return facts && facts->has_kubelet &&
           (facts->n_offered + facts->n_allotted > 0 || world->cluster.is_polled);
}

/* Whether the kubelet confirms that it gives no part of this GPU to a new pod. */
static inline bool gpu_is_withheld(const struct world *world, const struct gpu *gpu) {
    const struct pod_facts *facts = last_pods(world);

    if (!gpu->is_out || !pods_have_plugin(world) || !world->samples[PROBE_pods]->facts)
        return false;
    FOR_EACH(offered, facts->offered, facts->n_offered) {
        if (streq(*offered, gpu->address))
            return false;
        FOR_EACH(node, world->live.nodes, world->live.count)
            if (streq(*offered, node->device) && streq(node->address, gpu->address))
                return false;
    }
    return true;
}

/* Whether the pod is kept at the gate, and a new pod would fare better: it would go to another
 * node, or get no GPU that is out. */
static inline bool pod_waits_in_vain(const struct world *world, const struct runner *runner) {
    bool has_withheld = false;

    if (!*runner->pod || runner->listener.pid > 0 || runner->placement.side != SIDE_OUT ||
        !world->settings->kubernetes.remove_idle)
        return false;
    /* A runner with job pods keeps no GPU from others, and the next may land on a node with room.
     */
    if (world->cluster.is_tainted || world_lacks_driver(world) ||
        job_pods_need_here(&runner->job_pods) > 0)
        return true;
    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        if (!gpu->is_out || !runner_uses_gpu(runner, (size_t)(gpu - world->gpus), 0))
            continue;
        if (!gpu_is_withheld(world, gpu))
            return false;
        has_withheld = true;
    }
    return has_withheld;
}
