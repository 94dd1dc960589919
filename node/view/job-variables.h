/* What a job is told about its GPUs: GPU_FLAG, the RUNNER_GPU_* variables and a pod's files. The
 * hooks, `env` and the published file all take them from here, so that they agree. */
#pragma once

#include "node/node.h"

/* Returns an object of names and values. A variable that the runner's own environment sets keeps
 * that value. GPU_FLAG has the label of the running job only `with_job`. */
json_t *job_variables(struct node *node, struct runner *runner, bool with_job);
/* The variables for the --env-file of a container that is given all of the host's devices. A runner
 * that is not tended gets only those that select its GPUs. */
json_t *job_container_variables(struct node *node, struct runner *runner);

/* Returns the contents of the files in /etc/podinfo, by name; NULL outside a pod. */
json_t *job_pod_files(struct node *node, struct runner *runner);

/* A version that is not known is NULL. */
const char *node_driver_version(struct node *node);
const char *node_rocm_version(struct node *node);
/* The variables that describe the runner's GPUs as we measured them, whatever its environment sets.
 */
json_t *job_hardware_variables(const struct node *node, const struct runner *runner);
