/* Gathers the versions from the samples that the node has anyway, so asking costs a hook nothing.
 */
#pragma once

#include "model/versions.h"
#include "model/world.h"

/* Returns the versions under one runner's jobs or, if `runner` is NULL, those of the whole node. */
struct versions versions_gather(struct world *world, const struct runner *runner);
