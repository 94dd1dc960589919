/* A job's variables when the daemon gives none. */
#pragma once

#include "common/json.h"

/* What the daemon last published for this job's runner: `env` and `container_env`. NULL if there is
 * nothing, or if the runner has been given other GPUs since. */
json_t *last_known_variables(const char *socket_path);

/* Unless they select GPUs already, adds the variables by which the runner itself does. */
void add_own_masks(json_t *container_variables);
