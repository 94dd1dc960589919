/* One run of the helper, from its start until the GPUs' memory is back. It holds their leases for
 * all that time. */
#pragma once

#include "node/compute/helper.h"
#include "node/node.h"

struct run_plan {
    enum test_kind kind;
    enum idle_extent extent;
    bool is_alone;  /* no other may run beside it */
    bool is_first;  /* of its setup and kind */
    bool is_void;   /* it has no ROCr or no peer, and so starts no helper */
    uint64_t order; /* the id of the operator's; 0 if it is unattended */
    uint64_t peers; /* a mask of the world's GPUs, which holds only for one pass */
};

/* A run only moves forward. It occupies its GPUs in the states before RUN_STUCK. */
enum run_state {
    RUN_WORKING,
    RUN_ENDING,   /* the helper has been killed, and has yet to exit */
    RUN_DRAINING, /* the helper has exited, and the driver has yet to free its memory */
    RUN_STUCK,    /* the helper does not exit */
    RUN_OVER,
};

struct test_run {
    struct node *node;
    struct run_plan plan;
    enum run_state state;
    /* Its own GPU, and then the peers. */
    struct run_gpu {
        char address[PCI_ADDRESS_SIZE];
        uint64_t used_bytes; /* before it began */
    } gpus[GPUS_MAX];
    size_t n_gpus;
    struct helper helper;
    pid_t pid;
    uint64_t state_usec, sampled_usec;
    struct test_result result; /* still pending if it was cut short */
    bool has_news;             /* it has ended, and the schedule has not heard of that */
};

void run_start(const struct subject *subject, struct node *node, struct run_plan plan);
/* Ends it with no result. */
void run_cancel(struct test_run *run);
/* Keeps its deadline, and gives the leases back. */
void run_follow(struct test_run *run);
void run_free(struct test_run *run);

/* That works on this GPU; or NULL. */
struct test_run *run_find(const struct tester *tester, const char *address);
