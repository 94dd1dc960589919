/* What the hook does only in a runner pod. */
#pragma once

#include "common/json.h"

/* For the init container: writes the files that workflows expect in /etc/podinfo. Without the
 * daemon's (`files` is NULL), they are made from this container's own render nodes. */
int pod_write_files(const char *folder, const json_t *files);
/* For the started hook: a GPU that has gone since then has shifted the numbers of the rest. */
void pod_refresh_files(const json_t *files);
/* Without the daemon, a container job still gets only the pod's GPUs. */
void pod_add_isolation(json_t *container_variables);
/* Puts `runner-health` on the job's PATH. */
void pod_offer_command(void);
