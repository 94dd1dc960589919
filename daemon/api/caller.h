#pragma once

#include "daemon/api/request.h"

/* Finds the runner that a hook's request comes from, and sets request->worker if it comes from a
 * job. *ret is NULL if that runner is not known. Returns false if the handler must stop: either
 * the request was refused, or runners are being looked for and a later pass will tell. */
bool caller_find_runner(struct api *api, struct request *request, struct runner **ret);
/* Returns 1 if the caller is in a runner pod, 0 if not, and -EAGAIN until that is known. */
int caller_find_pod(struct api *api, struct request *request, struct runner **ret);

/* For struct server_owner, with the node. */
struct process_id caller_find_job(void *node, pid_t pid);
/* The runner in whose container it is, where root may be a job; or NULL. */
const struct runner *caller_find_container(const struct node *node, pid_t pid);
