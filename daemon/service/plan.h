/* What to do about a runner's listener and unit. Pure. */
#pragma once

#include "probes/facts.h"

/* What is wanted for one runner. */
struct desired {
    const struct runner *runner; /* NULL once it has left the node: undo everything */
    enum service_state unit_state;
    bool unit_is_enabled;
    enum side side;
    bool in_doubt;      /* it may be about to go out */
    bool hook_open;     /* its completed hook is waiting for us */
    uint64_t hook_usec; /* since when */
    uint64_t now_usec;
};

/* What we have done, or are about to. It is saved before any action, so that the next daemon can
 * finish or undo it. We restore only what a receipt says we changed. */
struct receipt {
    bool withdrawn;
    struct unit_id unit;
    bool was_enabled;           /* so if the unit is disabled now, the operator wants it down */
    struct process_id listener; /* the one that was, or is being, ended */
    bool paused;
    /* Of a runner in a container: see container.h. */
    struct process_id wrapper;
    char container_id[CONTAINER_ID_SIZE];
    bool is_released;          /* the wrapper has been let go, to bring the runner back */
    uint64_t watch_until_usec; /* until when a unit that we started must stay up */
    uint64_t acted_usec;       /* not saved */
};

static inline bool receipt_is_ours_to_start(const struct receipt *receipt) {
    return receipt->withdrawn && (*receipt->unit.name || receipt->wrapper.pid > 0);
}

enum action {
    ACTION_NONE,
    ACTION_WITHDRAW,
    ACTION_RESTORE,
};

/* May bring the receipt up to date with what is seen to be so. */
enum action plan_action(const struct desired *desired, struct receipt *receipt);
/* Writes down what is about to be done. */
void plan_note_intent(enum action action, const struct desired *desired, struct receipt *receipt);
