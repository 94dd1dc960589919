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

struct test_run {
    struct node *node;
    struct run_plan plan;
    enum {
        RUN_WORKING,
        RUN_ENDING,
        RUN_DRAINING,
        RUN_STUCK,
        RUN_OVER
    } state;
    /* Its own GPU, and then the peers. */
    struct leased_gpu {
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
