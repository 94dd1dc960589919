#include "daemon/api/quota.h"

#include "common/clock.h"

#define REQUEST_USEC (USEC_PER_SEC / QUOTA_REQUESTS_PER_SEC)
/* A process that pauses this long between requests is never refused. Our own callers pause longer.
 */
#define CALM_USEC (400 * USEC_PER_MSEC)
#define HEAVY_REQUESTS 10
#define CONNECTIONS_PER_JOB_MAX 32
/* This allows a gate and a waiting loop for each of a hundred runners that share a user. */
#define CONNECTIONS_PER_USER_MAX 256

struct quota *quota_get(struct quotas *quotas, uid_t uid, struct process_id job,
                        uint64_t now_usec) {
    for (size_t i = quotas->count; i-- > 0;) {
        struct quota *quota = quotas->items[i];

        if (process_id_equal(quota->job, job) && (job.pid > 0 || quota->uid == uid))
            return quota;
        if (quota->n_connections > 0 || quota->rested_usec > now_usec)
            continue;
        free(quota);
        ARRAY_REMOVE(quotas->items, quotas->count, i);
    }
    return *ARRAY_APPEND(quotas->items, quotas->count) =
               xmemdup(&(struct quota){.uid = uid, .job = job}, sizeof(struct quota));
}

static bool is_spent(const struct quota *quota, uint64_t now_usec) {
    return usec_between(now_usec, quota->rested_usec) >= QUOTA_BURST * REQUEST_USEC;
}

struct quota *quota_find_refusing(const struct quotas *quotas, pid_t pid, uint64_t now_usec) {
    FOR_EACH(quota, quotas->items, quotas->count)
        if ((*quota)->refused_pid == pid && is_spent(*quota, now_usec))
            return *quota;
    return NULL;
}

void quotas_done(struct quotas *quotas) {
    FOR_EACH(quota, quotas->items, quotas->count)
        free(*quota);
    free(quotas->items);
}

bool quota_take_request(struct quota *quota, pid_t pid, uint64_t now_usec) {
    __typeof__(*quota->last_calls) *last =
        &quota->last_calls[(size_t)pid % ELEMENTSOF(quota->last_calls)];
    bool is_calm = last->pid != pid || now_usec - last->usec >= CALM_USEC;

    last->pid = pid;
    last->usec = now_usec;
    if (!is_spent(quota, now_usec))
        quota->rested_usec = MAX(quota->rested_usec, now_usec) + REQUEST_USEC;
    else if (!is_calm) {
        quota->refused_pid = pid;
        return false;
    }
    return true;
}

bool quota_is_heavy(const struct quota *quota, uint64_t now_usec) {
    return usec_between(now_usec, quota->rested_usec) > HEAVY_REQUESTS * REQUEST_USEC;
}

size_t quota_connections_max(const struct quota *quota) {
    return quota->job.pid > 0 ? CONNECTIONS_PER_JOB_MAX : CONNECTIONS_PER_USER_MAX;
}
