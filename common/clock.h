/* Times and durations, all in microseconds. A name that ends in _wall_usec is on the wall clock,
 * and any other point in time is on the monotonic clock. */
#pragma once

#include <stdint.h>
#include <time.h>

#define USEC_PER_MSEC UINT64_C(1000)
#define USEC_PER_SEC UINT64_C(1000000)
#define USEC_PER_MINUTE (60 * USEC_PER_SEC)
#define USEC_PER_HOUR (60 * USEC_PER_MINUTE)
#define USEC_PER_DAY (24 * USEC_PER_HOUR)
#define USEC_NEVER UINT64_MAX

/* Deadlines use the monotonic clock. The wall clock dates what people read and what is saved. */
struct moment {
    uint64_t usec;
    uint64_t wall_usec;
};

static inline uint64_t timespec_usec(struct timespec time) {
    if (time.tv_sec < 0)
        return 0;
    return (uint64_t)time.tv_sec * USEC_PER_SEC + (uint64_t)time.tv_nsec / 1000;
}

static inline uint64_t clock_usec(clockid_t clock) {
    struct timespec time;

    clock_gettime(clock, &time);
    return timespec_usec(time);
}

static inline uint64_t now_usec(void) {
    return clock_usec(CLOCK_MONOTONIC);
}

static inline struct moment moment_now(void) {
    return (struct moment){.usec = now_usec(), .wall_usec = clock_usec(CLOCK_REALTIME)};
}

/* The time from `earlier` to `later`; 0 if a clock step has swapped them. */
static inline uint64_t usec_between(uint64_t earlier_usec, uint64_t later_usec) {
    return later_usec > earlier_usec ? later_usec - earlier_usec : 0;
}

static inline void sleep_usec(uint64_t usec) {
    struct timespec time = {.tv_sec = (time_t)(usec / USEC_PER_SEC),
                            .tv_nsec = (long)(usec % USEC_PER_SEC * 1000)};

    nanosleep(&time, NULL);
}
