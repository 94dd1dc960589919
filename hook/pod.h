/* What the hook does only in a runner's pod. Workflows there read /etc/podinfo to pass the pod's
 * GPUs on to their containers, so we write those files and keep them true. Whatever else a fleet
 * has put in them stays. */
#pragma once

#include "common/json.h"

/* For the init container: writes the files that workflows expect in /etc/podinfo. Without the
 * daemon's (`files` is NULL), they are made from this container's own render nodes. */
int pod_write_files(const char *folder, const json_t *files);
/* For the init container: notes the job hooks that its image or envFrom names. In the runner's
 * container ours take their place, and call them from these notes. */
int pod_keep_hooks(const char *folder);
/* For the started hook: writes our files again, because a GPU that has gone since the pod started
 * shifts the numbers of the others. */
void pod_refresh_files(const json_t *files);
/* Fills empty variables from /etc/podinfo, so that even without the daemon a container job gets
 * only the pod's GPUs. */
void pod_add_isolation(json_t *container_variables);
/* Puts `runner-health` on the job's PATH. */
void pod_offer_command(void);
