#pragma once

#include "common/text.h"

/* Builds, below `folder`, the tree that the probes' records describe. */
int capture_tree_build(const struct text *records, const char *folder);
