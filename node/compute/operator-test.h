/* An operator test, as `runner-health test` asks for: which GPUs it covers, and how far each has
 * come. Only one exists at a time. It lapses unless its progress is asked for, so that an
 * interrupted command leaves no test running. */
#pragma once

#include "common/json.h"
#include "node/compute/run.h"
#include "node/compute/tester.h"

struct operator_test_row {
    char address[PCI_ADDRESS_SIZE];
    enum {
        ROW_ITSELF,
        ROW_PEERS,
        ROW_DONE
    } step;
    bool is_repeat;
    bool has_missed_peers;     /* the GPU has peers, but the run for them gave no result */
    struct test_result result; /* of the GPU's own test, without its peers */
};

struct operator_test {
    uint64_t id, asked_usec;
    bool is_deep, has_begun;
    struct operator_test_row rows[GPUS_MAX];
    size_t n_rows;
};

/* Returns the id of the operator test that is under way, or 0 if there is none. */
uint64_t operator_test_id(const struct node *node);
/* An empty address means every GPU. Returns why the test cannot be done, or NULL. */
char *operator_test_begin(struct node *node, const char *address, bool is_deep);
/* Returns the reply of /v1/test. A reply that says "done" ends the operator test. */
json_t *operator_test_take_progress(struct node *node);

/* The schedule calls the functions below. This one returns NULL unless the GPU has an unfinished
 * row. */
struct operator_test_row *operator_test_find_row(const struct tester *tester, const char *address);
void operator_test_take_result(struct node *node, const struct test_run *run);
void operator_test_follow(struct node *node);
