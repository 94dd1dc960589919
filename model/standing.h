/* What is decided about a runner or the whole node. node/policy/ decides it once in each pass, and
 * everything else reads the answer here. The pointers stay valid until the next judging. */
#pragma once

#include "model/finding.h"

#define HOLD_REASON_SIZE 504

/* An operator's word that a runner, a GPU or the node must take no job. No probe lifts it. */
struct hold {
    bool is_set;
    char reason[HOLD_REASON_SIZE];
    uint64_t since_wall_usec;
    char gpu[PCI_ADDRESS_SIZE]; /* empty unless the hold is on one GPU */
};

/* What the findings that count against a runner, or against the node, add up to. */
struct standing {
    enum verdict verdict;
    uint64_t since_usec, since_wall_usec;
    const struct finding *cause; /* best explains the verdict; NULL if that is healthy */
    const struct finding *latch; /* the first failure that needs a person; or NULL */
    bool in_doubt;               /* a failure awaits its second sample, or a probe its first */
    bool blind;                  /* only our own troubles make the verdict unknown, if it is */
    bool awaits_test;            /* all seems well, but a test or a site command must pass first */

    /* What stands in the way of a runner's job now. A fault that is recovering does not. For the
     * node, these are NULL and false. */
    const struct finding *confirmed_blocker; /* the first that policy has confirmed */
    const struct finding *lasting_blocker;   /* the first that the job's end will not cure */
    bool blocker_may_pass;                   /* one can end by itself, so cleaning up may help */
    bool disk_blocker_may_pass;              /* making room on a disk may end one */
    bool is_confirming; /* a failure that the job's end will not cure awaits its second sample */
    bool has_gpu_fault; /* a GPU of the runner's fails, or a test of one has */
    bool has_failure;   /* a finding fails, whether unconfirmed, confirmed or recovering */
    bool has_latch;     /* a finding is latched, even if it is overruled */

    /* Unlike the members above, these also count the findings of held GPUs. */
    bool is_pending;     /* a probe has yet to give its first sample */
    bool awaits_samples; /* the next few samples will end a fault, or confirm one of a held GPU */
};

enum side {
    SIDE_AS_IS, /* not sick enough to stop, nor well enough to start */
    SIDE_IN,
    SIDE_OUT,
};

/* Whether a runner, or the node, may work. */
struct placement {
    enum side side;
    enum side deserved; /* the side if the runner were enrolled and the mode were enforce */
    /* Why that side is deserved. */
    enum reason {
        REASON_UNSEEN, /* we have not been able to look at the runner */
        REASON_HEALTHY,
        REASON_HOLD,
        REASON_FAULT,
        REASON_UNKNOWN,
        REASON_RECOVERY,
        REASON_DOUBT,
        REASON_TEST,
    } reason;
    const struct hold *hold; /* the runner's, its GPU's, or else the node's; or NULL */
    uint64_t review_usec;    /* when the time alone will change the side; or USEC_NEVER */
};

/* What a cluster should be told of the node itself. One runner's faults have no part in it. */
struct condition {
    enum condition_state {
        CONDITION_HEALTHY,
        CONDITION_HELD,
        CONDITION_BRAKED, /* a fault only warns, since too many other nodes are out */
        CONDITION_UNHEALTHY,
        CONDITION_NOT_MEASURED,
    } state;
    const struct finding *cause;  /* makes the node unhealthy or unknown; or NULL */
    const struct finding *braked; /* the first failure that the brake made a warning; or NULL */
    uint64_t failed_gpus;         /* a mask of world->gpus; all bits for a fault of the node */
    bool deserves_taint;
    bool in_doubt;   /* a fault may yet show, so good news must wait */
    bool asks_brake; /* there is a fault that the fleet-wide brake could make a warning */
};
