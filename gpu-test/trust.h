/* Makes sure that only root can change a library, before any of its code runs. */
#pragma once

#include "model/gpu-test.h"

/* Concludes unless that holds for the request's library, those beside it, those that it needs, and
 * every folder on the way to them. Returns its real path, beside which it looks for its needs. */
char *trust_require(const struct test_request *request);
