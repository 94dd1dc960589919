/* Whether a GPU has work that we could disturb. */
#pragma once

#include <stdbool.h>

#include "model/gpu.h"

/* Whether any process has a queue or much memory on the GPU at this address or, with NULL, a queue
 * on any. */
bool kfd_is_in_use(const struct topology *live, const char *address);
