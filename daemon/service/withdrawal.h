/* Private to the service: carries out one runner's plan. It alone retries, and it saves what it is
 * about to do before it does it, so that a crash loses nothing. */
#pragma once

#include "common/backoff.h"
#include "daemon/service/plan.h"
#include "daemon/state/store.h"

struct withdrawal {
    struct node *node;
    const struct store *store;
    const struct runner *runner;
    struct desired desired;

    struct receipt receipt;
    struct receipt receipt_before; /* in case the action is dropped before it starts */
    enum action action, last_action;
    struct process_id planned_for; /* the listener of that moment */
    bool turned_away;              /* at the gate, while the action ran */
    struct task *task;             /* NULL until the intent has been saved */
    uint64_t planned_usec, planned_mark, finished_usec;
    struct backoff backoff;
    int error;
    uint64_t expect_until_usec; /* a listener is on its way */
};

/* The state is saved between these two. */
void withdrawal_plan(struct withdrawal *withdrawal);
void withdrawal_act(struct withdrawal *withdrawal);
void withdrawal_expect_listener(struct withdrawal *withdrawal);
bool withdrawal_holds_listener(const struct withdrawal *withdrawal);
/* Ends any action, and leaves no listener paused. */
void withdrawal_stop(struct withdrawal *withdrawal);

json_t *receipt_save(const struct receipt *receipt);
/* Also lets a listener go on that the last daemon left paused. */
struct receipt receipt_load(const json_t *saved, bool same_boot);
