/* Tests a job's own needs against its runner. A need that is not met means that the job asked for
 * the wrong runner, so it never counts against the node. */
#pragma once

#include "common/json.h"

/* Tests a list such as "arch=gfx942,gpus>=2" against a runner's job variables, and says what is not
 * met. Returns an exit status. */
int require(const char *list, const json_t *variables, bool as_json);
