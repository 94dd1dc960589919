/* Describes and starts the container in which a runner itself runs, through root's Docker. These
 * calls block, so they are for children. */
#pragma once

#include "probes/facts.h"

/* Fills in the rest from container->id. No other engine is asked: a user's could claim any name. */
void runner_container_describe(const struct settings *settings, struct runner_container *container);
/* Returns 1 if the container was started, 0 if it runs already, and -ENOLINK if root's engine does
 * not have it. */
int runner_container_start(const struct settings *settings, const char *id, bool even_if_running);
