/* ARC's container hooks run a job in pods of its own. Those have the GPUs, and the runner's pod has
 * none. A job pod names its runner's pod in a label. */
#pragma once

#include "common/cgroup.h"
#include "common/procfs.h"
#include "model/gpu.h"

#define RUNNER_POD_LABEL "runner-pod"

/* The labels that the API server has given for pods on this node. A job can write any label, so
 * probes/pod/job-pods.h decides what one proves. */
struct pod_labels {
    size_t count;
    struct pod_label {
        char uid[POD_UID_SIZE];
        char runner_pod[64]; /* empty if the pod has no such label */
    } items[KFD_NODES_MAX];
};

/* What is known of one runner's job pods. */
struct job_pods {
    bool are_used;     /* the runner has container hooks, and no GPU of its own */
    bool are_pinned;   /* the hooks put each pod on the runner's node, past the scheduler */
    uint32_t n_wanted; /* the logical GPUs that the pods' template asks for; 0 if not known */

    /* The GPUs that the pods of this worker's job have had. */
    struct process_id worker;
    size_t n_gpus;
    struct job_pod_gpu {
        char address[PCI_ADDRESS_SIZE];
        uint32_t partitions;
    } gpus[GPUS_MAX];

    /* The unfit GPUs without which this node has no room for the next job pod. The bits are
     * indices into the world's GPUs. node/world/room.h sets this in each pass. */
    uint64_t lacked_gpus;
};

/* The logical GPUs that this node must have free for the runner's job to begin. */
static inline uint32_t job_pods_need_here(const struct job_pods *pods) {
    return pods->are_pinned ? pods->n_wanted : 0;
}
