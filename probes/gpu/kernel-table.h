/* What each of amdgpu's and KFD's messages means. */
#pragma once

#include <stdbool.h>

#include "model/kernel-events.h"

#define RING_TIMEOUT_PATTERN "ring * timeout, signaled seq="

/* For a message without its prefixes. Returns false if the table does not have it. */
bool kernel_table_find(const char *message, enum kernel_kind *ret);
