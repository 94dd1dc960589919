/* Whether a GPU has work that we could disturb. */
#pragma once

#include <stdbool.h>

#include "model/gpu.h"

/* Whether any process has a queue on the GPU at this address or, with NULL, on any. */
bool kfd_has_queues(const struct topology *live, const char *address);
