/* A run is one start of the helper, runner-health-gpu-test. It lasts until the driver has freed the
 * helper's memory, and occupies its GPUs for all that time, so that no job finds them half full.
 * The helper runs as nobody, and keeps its answer current in a memory file that it shares with us.
 * We therefore know how far it came, even if it hangs or is killed. */
#pragma once

#include "common/task.h"
#include "node/compute/tester.h"
#include "node/node.h"

struct helper {
    int fd; /* of the shared memory file */
    struct task *task;
};

/* Returns a digest of the setup that a test of this GPU would have, or 0 if that is not known yet.
 */
uint64_t helper_setup(const struct subject *subject);
/* Returns why no helper can be started, or NULL. */
char *helper_find_lack(const struct subject *subject);
/* Returns the helper's answer so far, with every member brought within its bounds. */
struct test_answer helper_read(const struct helper *helper);

struct run_plan {
    enum test_kind kind;
    enum idle_extent extent;
    bool is_alone;          /* no other run may go on beside this one */
    bool is_first;          /* no GPU has passed this kind of test with this setup */
    bool is_void;           /* ROCr or a peer is lacking, so no helper is started */
    uint64_t operator_test; /* the id of the operator test; 0 for an unattended run */
    uint64_t peers;         /* a mask of indices into world->gpus, valid only in this pass */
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
    /* The GPU under test comes first, and then its peers. */
    struct run_gpu {
        char address[PCI_ADDRESS_SIZE];
        uint64_t used_bytes; /* VRAM in use before the run began */
    } gpus[GPUS_MAX];
    size_t n_gpus;
    struct helper helper;
    pid_t pid;
    uint64_t state_usec, sampled_usec;
    struct test_result result; /* still TEST_PENDING if the run was cancelled */
    bool has_news;             /* the helper has ended, and the schedule has not yet been told */
};

void run_start(const struct subject *subject, struct node *node, struct run_plan plan);
/* Kills the helper. The run has a result only if the helper had answered or stalled. */
void run_cancel(struct test_run *run);
/* Call in each pass. Enforces the deadline, and vacates the GPUs once their memory is back. */
void run_follow(struct test_run *run);
void run_free(struct test_run *run);

/* Returns the run that tests this GPU, or NULL. Being a peer does not count. */
struct test_run *run_find(const struct tester *tester, const char *address);
