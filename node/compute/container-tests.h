/* Decides when each runner's container test runs, and whether its failure counts.
 *
 * A test may run beside jobs, since a queue of jobs that all fail at once would never leave it a
 * turn. Only opening the devices needs idle GPUs, and a test that finds them busy does without. An
 * engine has one test at a time, so the tests take at most one of its address ranges. */
#pragma once

#include "node/node.h"

/* Part of each pass, after the findings are made. */
void container_tests_run(struct node *node);
void container_tests_done(struct node *node);
/* Whether the test that a job has called for is yet to pass, or to take the runner out. After a
 * time limit the answer is no, and the node is woken then. */
bool container_tests_will_tell(struct node *node, const struct runner *runner);
/* Forgets all results, and with `forgets_proofs` also what has worked before. */
void container_tests_clear(struct node *node, bool forgets_proofs);

/* Includes runners in an operator test: the users of one GPU or, with an index below 0, all. */
void container_tests_ask(struct node *node, uint64_t operator_test, int gpu_index);

struct container_progress {
    json_t *rows; /* for the reply of /v1/test; the caller owns them */
    bool is_done, has_failed;
};

struct container_progress container_tests_report(struct node *node, uint64_t operator_test);
