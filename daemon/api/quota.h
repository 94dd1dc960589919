/* Counts how much of the socket each caller uses. A caller is a job or, outside any job, a user:
 * runners often share a user, and one runner's job must not use up another's share.
 *
 * Each request adds a fixed time to the quota's debt, which the clock pays off. The quota is spent
 * while that debt is as large as a whole burst. */
#pragma once

#include "common/procfs.h"

#define QUOTA_REQUESTS_PER_SEC 100
#define QUOTA_BURST 1000

struct quota {
    uid_t uid;
    struct process_id job;
    size_t n_connections;
    uint64_t rested_usec; /* when the debt will be paid off */
    struct {
        pid_t pid;
        uint64_t usec;
    } last_calls[64];     /* a hash table of its processes, by pid */
    pid_t refused_pid;    /* the last process that was refused */
    uint64_t served_usec; /* when it last had a turn */
    uint64_t turn;        /* that turn's number */
};

struct quotas {
    struct quota **items;
    size_t count;
};

/* Finds or makes a caller's quota. A quota with no connection may be freed by the next call. */
struct quota *quota_get(struct quotas *quotas, uid_t uid, struct process_id job, uint64_t now_usec);
/* The quota that has refused this process and is still spent, or NULL. With it, a flood can be
 * refused without a search for the process's job. */
struct quota *quota_find_refusing(const struct quotas *quotas, pid_t pid, uint64_t now_usec);
void quotas_done(struct quotas *quotas);

/* Counts a request of that process, or returns false. A process that calls seldom, as a hook or a
 * gate does, is never refused for what others have spent. */
bool quota_take_request(struct quota *quota, pid_t pid, uint64_t now_usec);
/* True if the caller has lately called faster than any hook or operator does. */
bool quota_is_heavy(const struct quota *quota, uint64_t now_usec);
size_t quota_connections_max(const struct quota *quota);
