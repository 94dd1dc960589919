/* Who is at the other end of a connection. The kernel names the process, and /proc gives its
 * cgroup and its ancestors.
 *
 * All of that is read once, when the connection is accepted, and every later decision uses that
 * reading. A caller can exit at any moment, and a second look would then find no pod and no
 * container, which is just how the node's operator looks. */
#pragma once

#include <sys/socket.h>

#include "common/bus.h"
#include "common/cgroup.h"
#include "node/view/viewer.h"

#define NESTED_WORKERS_MAX 8

struct caller {
    struct ucred peer; /* the pid is 0 over TCP, and from outside our pid namespace */
    int error;         /* why the rest could not be read; -ESRCH if the process had exited */

    struct process_id process;
    char pod[POD_UID_SIZE];            /* empty on the host */
    bool is_in_own_pod;                /* the daemon runs in the same pod */
    char container[CONTAINER_ID_SIZE]; /* empty on the host and in the daemon's own container */
    struct unit_id unit;               /* its name is empty outside any unit */
    /* The ancestors that are named like a worker, the nearest first. */
    struct process workers[NESTED_WORKERS_MAX];
    size_t n_workers;
};

struct node;

/* Fills in the rest from caller->peer. */
void caller_read(struct caller *caller);

/* True for root and for the daemon's own user. */
bool uid_is_trusted(uid_t uid);
bool caller_is_in_other_pod(const struct caller *caller);
/* True for a trusted user who is known to be in no other pod and in no runner's container. A job
 * can be root in either of those. */
bool caller_is_operator(const struct caller *caller, const struct world *world);
/* How much the caller may see, if it is not the operator. */
struct viewer caller_restricted_view(const struct caller *caller, const struct world *world);

/* The runner in whose container the caller is, or NULL. */
const struct runner *caller_find_container(const struct caller *caller, const struct world *world);
/* The runner of whose job the caller is a part, or NULL. *ret_worker gets that job's worker. */
struct runner *caller_find_ancestor(const struct caller *caller, const struct world *world,
                                    struct process_id *ret_worker);
/* For server_owner.find_job, with the node. */
struct process_id caller_find_job(void *node, const struct caller *caller);
