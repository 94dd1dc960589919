/* An operator's `runner-health test`: which GPUs, and how far each has come. There is one at a
 * time, and it lapses unless its progress is asked for. */
#pragma once

#include "common/json.h"
#include "node/compute/run.h"

struct order_row {
    char address[PCI_ADDRESS_SIZE];
    enum {
        ROW_ITSELF,
        ROW_PEERS,
        ROW_DONE
    } step;
    bool is_repeat;
    bool has_missed_peers;     /* it has some, and the run for them came to nothing */
    struct test_result result; /* of its own test */
};

struct order {
    uint64_t id, asked_usec;
    bool is_deep, has_begun;
    struct order_row rows[GPUS_MAX];
    size_t n_rows;
};

/* An empty address means every GPU. Returns why it cannot be done, or NULL. */
char *order_place(struct node *node, const char *address, bool is_deep);
/* The reply of /v1/test. Once that says "done", the order is gone. */
json_t *order_take_progress(struct node *node);

/* These are for the schedule. NULL if the GPU has no row that is still open. */
struct order_row *order_find_row(const struct tester *tester, const char *address);
void order_take_result(struct node *node, const struct test_run *run);
void order_follow(struct node *node);
