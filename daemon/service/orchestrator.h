/* An orchestrator makes whatever hands out jobs agree with a runner's verdict. Retries, saving
 * and observe mode are the reconciler's business, not its own. */
#pragma once

#include <stdatomic.h>

#include "probes/facts.h"

/* What is wanted for one runner. */
struct desired {
    const struct runner *runner; /* NULL once it is gone from the node: undo everything */
    enum service_state unit_state;
    bool out;           /* it must take no job */
    bool in;            /* it may. With neither, it stays as it is */
    bool in_doubt;      /* it may be about to go out */
    bool hook_open;     /* its completed hook is waiting for us */
    uint64_t hook_usec; /* since when */
    uint64_t now_usec;
};

/* What an orchestrator has done, or is about to. It is saved before any action, so that the next
 * daemon can finish or undo it. We restore only what a receipt says we changed. */
struct receipt {
    bool withdrawn;
    struct unit_id unit;
    struct process_id listener; /* the one that was, or is being, ended */
    bool paused;
    uint64_t watch_until_usec; /* until when a unit that we started must stay up */
    uint64_t acted_usec;       /* not saved */
};

enum action {
    ACTION_NONE,
    ACTION_WITHDRAW,
    ACTION_RESTORE,
};

/* Shared with the child. The parent keeps `wish` current, since an action may take a while. */
struct errand {
    enum wish {
        WISH_UNDECIDED,
        WISH_OUT,
        WISH_IN
    } _Atomic wish;
    atomic_bool holds_listener; /* it is paused, so the completed hook may return */
    struct receipt receipt;
    bool has_receipt;
};

struct orchestrator {
    const char *name;
    uint64_t timeout_usec;
    /* Pure. May bring the receipt up to date with what is seen to be so. */
    enum action (*plan)(const struct desired *desired, struct receipt *receipt);
    /* Pure. Writes down what is about to be done. */
    void (*intend)(enum action action, const struct desired *desired, struct receipt *receipt);
    /* In a child; idempotent. -EBUSY means "not now" and is no failure. */
    int (*apply)(enum action action, const struct desired *desired, struct errand *errand);
    /* Must not block. Undoes what may not outlast a child, however that ended. */
    void (*recover)(struct receipt *receipt);
};

extern const struct orchestrator orchestrator_local;
