/* How much of the socket one caller may use. A caller is a job or, outside any job, a user: runners
 * often share a user, and one's job must not use up another's share. */
#pragma once

#include "common/procfs.h"

#define QUOTA_REQUESTS_PER_SEC 100
#define QUOTA_BURST 1000

struct quota {
    uid_t uid;
    struct process_id job;
    size_t n_connections;
    uint64_t rested_usec; /* when its whole burst is there again */
    struct {
        pid_t pid;
        uint64_t usec;
    } last_calls[64];     /* by pid */
    pid_t refused_pid;    /* the latest */
    uint64_t served_usec; /* when a new request of its was last handled */
    uint64_t turn;        /* and in which turn */
};

struct quotas {
    struct quota **items;
    size_t count;
};

/* Finds or makes it. One that has no connection is valid only until the next call. */
struct quota *quota_get(struct quotas *quotas, uid_t uid, struct process_id job, uint64_t now_usec);
/* The quota that has refused this process and is still spent, or NULL. It spares a flood the search
 * for its job. */
struct quota *quota_find_refusing(const struct quotas *quotas, pid_t pid, uint64_t now_usec);
void quotas_done(struct quotas *quotas);

/* Counts a request of that process, or returns false. One that calls seldom, as a hook or a gate
 * does, is never refused for what others have spent. */
bool quota_take_request(struct quota *quota, pid_t pid, uint64_t now_usec);
/* Whether it has lately called faster than any hook or operator does. */
bool quota_is_heavy(const struct quota *quota, uint64_t now_usec);
size_t quota_connections_max(const struct quota *quota);
