/* Reads the kernel's events as the story of one GPU: a hang, the reset that follows and its end, or
 * why the driver could not start it. Several checks ask, and must get the same answer. */
#pragma once

#include "checks/check.h"

/* What the log says of one GPU or, with no GPU in the subject, of lines that name none. */
struct story {
    /* The latest event of each kind. For a failed start the first is kept, since the rest follow
     * from it. */
    const struct kernel_event *latest[KERNEL_KIND_COUNT];
    const struct kernel_event *open;      /* a hang, failed resume or reset that has not ended */
    const struct kernel_event *last_done; /* the end of the last reset */
    bool was_reset_by_neighbour;          /* another GPU of the hive began that reset */
    bool open_counts;
    size_t n_episodes; /* of hangs under no job, within the window */
};

struct story story_read(const struct subject *subject);

static inline bool story_is_in_reset(const struct story *story) {
    return story->open && story->open->kind >= KERNEL_RESET_BEGUN;
}

static inline bool event_is_recent(const struct subject *subject, const struct kernel_event *event,
                                   uint64_t window_usec) {
    return usec_between(event->last_usec, subject->world->kernel.now_usec) < window_usec;
}

struct start_failure {
    const struct kernel_event *cause; /* the first line that explains the failure; may be its own */
    const char *advice;
    bool points_at_hardware;
};

/* `failure` is the first line with which the driver gave up on that GPU. */
struct start_failure start_explain(const struct kernel_history *history,
                                   const struct kernel_event *failure);
