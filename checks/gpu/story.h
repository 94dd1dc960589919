/* Follows the kernel's events from a hang to its end. */
#pragma once

#include "checks/check.h"

/* What the log says of one GPU or, with no GPU in the subject, of lines that name none. */
struct story {
    /* Of a failed start, the first line is kept, since the rest follow from it. */
    const struct kernel_event *latest[KERNEL_KIND_COUNT];
    const struct kernel_event *open;      /* a hang, failed resume or reset that has not ended */
    const struct kernel_event *last_done; /* the end of the last reset */
    bool was_reset_by_neighbour;          /* that reset was begun by another GPU of the hive */
    bool open_counts;
    size_t n_episodes; /* within the window */
};

struct story story_read(const struct subject *subject);

static inline bool story_is_in_reset(const struct story *story) {
    return story->open && story->open->kind >= KERNEL_RESET_BEGUN;
}

static inline bool event_is_recent(const struct subject *subject, const struct kernel_event *event,
                                   uint64_t window_usec) {
    return usec_between(event->last_usec, subject->world->kernel.now_usec) < window_usec;
}
