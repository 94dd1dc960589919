/* Takes the results of runs into the world's records. */
#pragma once

#include "model/world.h"

/* Makes it if need be, which may move the others. */
struct gpu_record *results_record(struct compute *compute, const char *address);

/* For a quick or a deep test. */
void results_take(struct compute *compute, struct gpu_record *record,
                  const struct test_result *result);
void results_take_link(struct compute *compute, const char *reader, const char *peer,
                       const struct test_result *result);
/* Those that are 0 stay as they were. */
void results_take_speeds(struct gpu_record *record, uint64_t setup,
                         const uint64_t speeds[static SPEED_COUNT]);

/* For `clear`: forgets every failure. */
void results_forgive(struct compute *compute, const char *gpu);
void results_done(struct compute *compute);
