/* What keeps the built-in test from running at all. */
#pragma once

#include "node/node.h"

/* Whether GPUs are tested unattended. */
bool testing_is_in_use(const struct node *node);
/* Whether gpu.compute has a latch that names the GPU, and that no pass would end. */
bool gpu_is_latched(const struct node *node, const char *address);
