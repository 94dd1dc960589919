/* What is decided about a runner, or the whole node. node/policy/ decides it, once in each pass. */
#pragma once

#include "model/finding.h"

#define HOLD_REASON_SIZE 504

/* An operator's. No probe sets or lifts it. */
struct hold {
    bool is_set;
    char reason[HOLD_REASON_SIZE];
    uint64_t since_wall_usec;
    char gpu[PCI_ADDRESS_SIZE]; /* empty unless it is on one GPU */
};

/* What findings add up to. */
struct standing {
    enum verdict verdict;
    const struct finding *cause; /* that best explains it; NULL if it is healthy */
    bool in_doubt;               /* a failure awaits its second sample, or a probe its first */
    bool blind;                  /* if it is unknown, then only through our own troubles */
    bool awaits_test;            /* it seems well, but a test or a site command must pass first */
    uint64_t since_usec, since_wall_usec;
    const struct finding *latch; /* a failure that needs a person; or NULL */
};

enum side {
    SIDE_AS_IS, /* not sick enough to stop, nor well enough to start */
    SIDE_IN,
    SIDE_OUT,
};

/* Whether it may work. */
struct placement {
    enum side side;
    enum side deserved; /* were it enrolled, and the mode enforce */
    /* Why it deserves that. */
    enum reason {
        REASON_UNSEEN, /* we have not been able to look at it */
        REASON_HEALTHY,
        REASON_HOLD,
        REASON_FAULT,
        REASON_UNKNOWN,
        REASON_RECOVERY,
        REASON_DOUBT,
        REASON_TEST,
    } reason;
    const struct hold *hold; /* its own, its GPU's, or else the node's; or NULL */
    uint64_t review_usec;    /* when the time alone will change it; or USEC_NEVER */
};
