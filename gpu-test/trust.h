/* Makes sure that only root can change a library, before any of its code runs. */
#pragma once

#include "model/gpu-test.h"

/* Concludes the test unless only root can change the request's library, those beside it, those that
 * it needs, and every folder on the way to them. Returns the library's real path, beside which the
 * loader looks for what it needs. */
char *trust_require(const struct test_request *request);
