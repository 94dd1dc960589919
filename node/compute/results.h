/* Keeps the GPU test's records in the world. Every change to what is saved raises the serial
 * number, which is how the daemon knows to save.
 *
 * The records are saved as part of the state. Without a daemon, `runner-health test` leaves them in
 * COMPUTE_FILE beside the state, and whoever loads them takes the newer of the two copies. */
#pragma once

#include "common/json.h"
#include "model/world.h"

#define COMPUTE_FILE "compute.json"

/* Returns the GPU's record, and adds one if it has none. Adding a record may move the others. */
struct gpu_record *results_record(struct compute *compute, const char *address);

/* Takes the result of a quick or a deep test. */
void results_take(struct compute *compute, struct gpu_record *record,
                  const struct test_result *result);
void results_take_link(struct compute *compute, const char *reader, const char *peer,
                       const struct test_result *result);
/* A speed of 0 was not measured, and leaves the recorded one as it is. */
void results_take_speeds(struct gpu_record *record, uint64_t setup,
                         const uint64_t speeds[static SPEED_COUNT]);

/* For `clear`: forgets the failures of one GPU, or of all if `gpu` is empty. */
void results_forgive(struct compute *compute, const char *gpu);
void results_done(struct compute *compute);

/* Forgets the GPU at this address, and returns its record in the saved form, or NULL. */
json_t *compute_take_gpu(struct compute *compute, const char *address);
/* Gives what compute_take_gpu() returned to the GPU at this address. */
void compute_put_gpu(struct compute *compute, const char *address, const json_t *taken);

json_t *compute_save(const struct compute *compute);
/* `compute` must be empty. `of_state` and `state_folder` may each be NULL. */
void compute_load(struct compute *compute, const json_t *of_state, const char *state_folder);
