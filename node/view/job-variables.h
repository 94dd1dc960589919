/* What a job is told about its GPUs. */
#pragma once

#include "node/node.h"

/* Name to value. A variable that the runner's own environment sets keeps that value. GPU_FLAG has
 * the label of the running job only if asked. */
json_t *job_variables(struct node *node, struct runner *runner, bool with_job);
/* The same for --env-file, for a container that is given all of the host's devices. Where we do not
 * act on the runner, it has only what selects its GPUs. */
json_t *job_container_variables(struct node *node, struct runner *runner);

/* The files of /etc/podinfo, by name. NULL outside a pod. */
json_t *job_pod_files(struct node *node, struct runner *runner);

/* Each may be NULL. */
const char *node_driver_version(struct node *node);
const char *node_rocm_version(struct node *node);
/* Those that describe its GPUs, as measured, whatever its environment sets. */
json_t *job_hardware_variables(const struct node *node, const struct runner *runner);
