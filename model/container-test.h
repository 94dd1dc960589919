/* What is known of one runner's container test, which starts a real container on its engine.
 * node/compute/container-tests.c writes this, and the check docker.container reports it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each step may work on an engine where the next never has, so each is proven by itself. */
enum container_step {
    CONTAINER_STEP_IMAGE,
    CONTAINER_STEP_START,
    CONTAINER_STEP_PROGRAM,
    CONTAINER_STEP_NETWORK,
    CONTAINER_STEP_DEVICES,
};

struct container_result {
    enum container_outcome {
        CONTAINER_NOT_TESTED,
        CONTAINER_PASSED,
        CONTAINER_FAILED,
    } outcome;
    enum container_step failed_step;
    uint32_t passed_steps; /* a mask */
    bool is_tidy;          /* the engine has nothing of the test's any more */
    char message[600];
};

struct container_test {
    /* These members are saved. */
    uint64_t engine_digest; /* of the endpoint that the two masks of steps are about */
    uint32_t proven_steps;  /* have worked, for the test or for a job's container */
    uint32_t doubted_steps; /* have failed unproven, so only the test itself can prove them */
    bool failure_counts;    /* the last test failed at a proven step */
    bool is_owed;           /* the runner may not return before its next test */
    bool may_have_left;     /* the engine may still have something of a test's */

    /* The last test that passed or failed. `began_usec` is 0 if there has been none. */
    struct container_result last;
    uint64_t began_usec, began_wall_usec;

    /* The rest is private to node/compute/container-tests.c. */
    struct container_run *run;
    struct container_result latest; /* like `last`, but it may be "not tested" */
    uint64_t tried_usec, ended_usec;
    unsigned n_repeats;            /* runs since the outcome last changed */
    uint64_t noted_job_wall_usec;  /* the start of the last job that has called for a test */
    uint64_t asked_usec;           /* when a job or an operator last called for a test */
    uint64_t operator_test;        /* the last one that covered this runner */
    uint64_t preparing_usec, mark; /* while a run waits for fresh samples and for the save */
};
