/* The saved form of the test's records. It is part of the state. Without a daemon, `runner-health
 * test` leaves it in a file beside that, and whoever loads the state takes the newer of the two. */
#pragma once

#include "common/json.h"
#include "model/compute.h"

#define COMPUTE_FILE "compute.json"

json_t *compute_save(const struct compute *compute);
/* `compute` must be empty. `of_state` and `state_folder` may each be NULL. */
void compute_load(struct compute *compute, const json_t *of_state, const char *state_folder);
