/* The operator's part of policy: holds and ignores. No probe sets or lifts either. */
#include "node/policy/policy.h"

static struct hold *find_own_hold(const struct policy *policy, const char *runner) {
    FOR_EACH(hold, policy->holds, policy->n_holds)
        if (streq(hold->runner, runner))
            return hold;
    return NULL;
}

const struct hold *policy_find_hold(const struct policy *policy, const char *runner) {
    return find_own_hold(policy, runner) ?: find_own_hold(policy, "");
}

void policy_hold(struct policy *policy, const char *runner, const char *reason,
                 uint64_t wall_usec) {
    struct hold *hold = find_own_hold(policy, runner);

    if (!hold) {
        hold = ARRAY_APPEND(policy->holds, policy->n_holds);
        hold->since_wall_usec = wall_usec;
        COPY_STRING(hold->runner, runner);
    }
    if (*reason || !hold->reason)
        replace_string(&hold->reason, xstrdup(reason));
}

bool policy_release(struct policy *policy, const char *runner) {
    struct hold *hold = find_own_hold(policy, runner);

    if (!hold)
        return false;
    free(hold->reason);
    ARRAY_REMOVE(policy->holds, policy->n_holds, hold - policy->holds);
    return true;
}

void policy_ignore(struct policy *policy, const char *check, const char *reason,
                   uint64_t until_wall_usec) {
    struct ignore *ignore = (struct ignore *)policy_find_ignore(policy, check, 0);

    if (!ignore) {
        ignore = ARRAY_APPEND(policy->ignores, policy->n_ignores);
        ignore->check = xstrdup(check);
    }
    replace_string(&ignore->reason, xstrdup(reason));
    ignore->until_wall_usec = MAX(until_wall_usec, 1);
}

const struct ignore *policy_find_ignore(const struct policy *policy, const char *check,
                                        uint64_t wall_usec) {
    FOR_EACH(ignore, policy->ignores, policy->n_ignores)
        if (streq(ignore->check, check) && wall_usec < ignore->until_wall_usec)
            return ignore;
    return NULL;
}
