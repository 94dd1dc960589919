/* The built-in GPU test, as the node runs it. schedule.c ties this folder together: it takes what
 * is due from wants.c, asks obstacles.c whom that would disturb, and starts a run. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct tester {
    struct test_run **runs;
    size_t n_runs;
    struct order *order; /* NULL if there is none */
    uint64_t n_orders;
    uint64_t probes;    /* that it needs now */
    uint64_t look_usec; /* since when a run waits for a fresh look at the jobs */
    /* For the note of a first run. */
    uint64_t noted_usec, note_mark;
    uint64_t quiet_until_usec; /* if it hung, a reset may follow until then */
};
