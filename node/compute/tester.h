/* The state of the built-in GPU test that is not saved. due.c says which test is due, schedule.c
 * decides when it starts, run.c runs it, and results.c keeps what it found. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct tester {
    struct test_run **runs;
    size_t n_runs;
    struct operator_test *operator_test; /* NULL if there is none */
    uint64_t n_operator_tests;
    uint64_t probes;    /* the probes that testing needs now */
    uint64_t look_usec; /* since when a run has waited for fresh samples; else 0 */
    /* When the note of a first run was made, and the store's mark for it. */
    uint64_t noted_usec, note_mark;
    uint64_t quiet_until_usec; /* after a first run that hung, a reset may follow until then */
};
