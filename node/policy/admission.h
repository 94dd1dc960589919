/* Decides whether one job may start, must wait or is refused. The findings and the time are
 * arguments, and nothing here does I/O. */
#pragma once

#include "node/policy/verdict.h"

enum admission {
    ADMISSION_PASS,
    ADMISSION_WAIT,
    ADMISSION_REFUSE,
};

struct admission_query {
    const struct runner *runner;
    uint64_t since_usec; /* when the hook was called; only later samples count */
    uint64_t wait_usec;  /* how long a passing fault is given; DURATION_AUTO lets the fault say */
    uint64_t now_usec;
};

/* *ret_cause is set unless the job passes. */
enum admission admission_decide(const struct findings *findings,
                                const struct admission_query *query,
                                const struct finding **ret_cause);

/* How long a job waits for this fault to pass. */
uint64_t admission_wait_usec(const struct admission_query *query, const struct finding *finding);
