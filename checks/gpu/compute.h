/* How gpu.compute reads the GPU test's records, for `runner-health test` to say the same. When GPUs
 * fail in each other's memory, a single bad pair blames its link, and a GPU that is in several bad
 * pairs is blamed itself. */
#pragma once

#include "checks/check.h"

#define SEVERAL_PEERS_FORMAT "it fails in the exchange of memory with each of %s"

/* Returns the newest of the bad links for which this GPU is to blame, or NULL. Adds their other
 * ends to `partners`. */
const struct link_record *links_blame_gpu(const struct world *world, const char *address,
                                          struct text *partners);
/* Returns whether the link is bad and neither end is to blame. Only the newer of a pair's two
 * directions counts. */
bool link_is_to_blame(const struct world *world, const struct link_record *link);
/* Returns what is amiss with a GPU that has passed, or an empty string. */
char *compute_remarks(const struct compute *compute, const struct gpu_record *record);
