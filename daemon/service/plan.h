/* Chooses whether to withdraw or restore a runner, and keeps the receipt of what we did to it. The
 * choice depends on its arguments alone, so that tests can walk through every sequence of events.
 */
#pragma once

#include "common/fields.h"
#include "probes/facts.h"

/* What is wanted for one runner. */
struct desired {
    const struct runner
        *runner; /* NULL once the runner has left the node; then we undo everything */
    enum service_state unit_state;
    bool unit_is_enabled;
    enum side side;
    bool in_doubt;      /* the runner may be about to go out */
    bool hook_open;     /* its completed hook is waiting for us */
    uint64_t hook_usec; /* when that hook began to wait */
    uint64_t now_usec;
    bool may_be_revived; /* after a crash, we may start the runner unasked */
    bool lacked_session; /* its last listener ended while it could get no session */
};

/* What we have done to a runner, or are about to do. The receipt is saved before any action, so
 * that the next daemon can finish or undo it. We restore only what a receipt says we changed. */
struct receipt {
    bool withdrawn;
    struct unit_id unit;
    bool was_enabled;           /* so if the unit is disabled now, the operator wants it down */
    struct process_id listener; /* the one that was, or is being, ended */
    bool paused;
    /* The next three members are for a runner in a container: see container.h. */
    struct process_id wrapper;
    char container_id[CONTAINER_ID_SIZE];
    bool is_released;          /* the wrapper has been let go, to bring the runner back */
    uint64_t watch_until_usec; /* until when a unit that we started may be retried */
    uint64_t acted_usec;       /* not saved */
};

/* Saves and loads a receipt. Processes and times are loaded only within the same boot. */
extern const struct field_type field_receipt;

/* What started the runner when we withdrew it. */
static inline enum starter receipt_starter(const struct receipt *receipt) {
    if (receipt->wrapper.pid > 0)
        return STARTER_CONTAINER;
    return *receipt->unit.name ? STARTER_UNIT : STARTER_LOOP;
}

static inline bool receipt_is_ours_to_start(const struct receipt *receipt) {
    return receipt->withdrawn && receipt_starter(receipt) != STARTER_LOOP;
}

enum action {
    ACTION_NONE,
    ACTION_WITHDRAW,
    ACTION_RESTORE,
};

/* Chooses the next action. The receipt is first brought up to date with what we see of the runner.
 */
enum action plan_action(const struct desired *desired, struct receipt *receipt);
/* Writes into the receipt what the action is about to do. */
void plan_note_intent(enum action action, const struct desired *desired, struct receipt *receipt);
