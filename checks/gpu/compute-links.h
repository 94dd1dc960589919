/* Whom to blame when GPUs fail in each other's memory: one bad pair blames its link, and a GPU that
 * is in several blames that GPU. */
#pragma once

#include "checks/check.h"

#define SEVERAL_PEERS_FORMAT "it fails in the exchange of memory with each of %s"

/* Whether it has failed for certain, and neither end is gone or has a failure of its own. */
bool link_is_bad(const struct world *world, const struct link_record *link);
/* The newest of the bad links for which this GPU is to blame, or NULL. Adds their other ends to
 * `partners`. */
const struct link_record *links_blame_gpu(const struct world *world, const char *address,
                                          struct text *partners);
/* Whether it is bad, and neither end is to blame. Of a pair's two directions, only the newer is. */
bool link_is_to_blame(const struct world *world, const struct link_record *link);
