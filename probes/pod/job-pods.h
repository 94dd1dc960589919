/* Tells which pods do a runner's job. A label is text that a job may control, so it counts only for
 * a runner in the pod's own namespace, whose job began before the pod did. Even then it only adds
 * the pod's faults to that job's record: it refuses no job, and gives none a variable or a GPU. */
#pragma once

#include "probes/pod/facts.h"

/* Returns NULL if the API server has not been asked about this pod. */
const struct pod_label *pod_labels_find(const struct pod_labels *labels, const char *uid);

bool pod_is_runner(const struct world *world, const struct pod *pod);
/* Whether the right label would make this pod the job pod of some runner on this node. */
bool pod_may_do_a_job(const struct world *world, const struct pod *pod);
/* Whether the pod does this runner's latest job. `pod` may be NULL. */
bool pod_does_job_of(const struct world *world, const struct pod *pod, const struct runner *runner);

/* Whether the kubelet would give this GPU to a new pod. */
bool pods_may_get(const struct world *world, const struct kfd_node *node);
/* The kubelet hears of a change only when the device plugin next asks us. Returns whether, until
 * then, it would reject the runner's next job pod, or might give it a GPU that we withhold. */
bool job_pod_awaits_offer(const struct world *world, const struct runner *runner);

/* Returns the number of logical GPUs that the text of a pod's template asks for, or 0. */
uint32_t pod_template_count_gpus(const char *text);
