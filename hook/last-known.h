/* A job's variables when the daemon gives none. */
#pragma once

#include "common/json.h"

/* Readies a runner's published entry, with its `env` and `container_env`, for this job. NULL if
 * there is none, or if the runner has been given other GPUs since. */
json_t *last_known_variables(json_t *runner);

/* Unless they select GPUs already, adds the variables by which the runner itself does. */
void add_own_masks(json_t *container_variables);
