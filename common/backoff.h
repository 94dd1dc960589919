/* Decides when to try again: after a pause that doubles with each failure in a row, up to a limit.
 * The caller passes the time in, so pure code can use this too. */
#pragma once

#include "common/clock.h"
#include "common/macro.h"

/* A zeroed back-off lets the next try begin at once. */
struct backoff {
    unsigned n_failures;
    uint64_t due_usec;
};

static inline uint64_t backoff_pause_usec(unsigned n_doublings, uint64_t first_usec,
                                          uint64_t limit_usec) {
    return MIN(first_usec << MIN(n_doublings, 20), limit_usec);
}

/* Shortens a pause by up to a quarter, so that nodes that failed together do not retry together. */
static inline uint64_t backoff_spread(uint64_t pause_usec, uint64_t time_usec) {
    return pause_usec - time_usec % 251 * (pause_usec / 1000);
}

static inline void backoff_note_failure(struct backoff *backoff, uint64_t time_usec,
                                        uint64_t first_usec, uint64_t limit_usec) {
    backoff->due_usec =
        time_usec + backoff_pause_usec(backoff->n_failures++, first_usec, limit_usec);
}
