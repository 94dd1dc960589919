/* Finds the processes that hold VRAM without KFD, as Vulkan, OpenGL and video decoding do. Only the
 * fdinfo of their descriptors shows them. */
#pragma once

#include "probes/facts.h"

/* Adds a holding for each, with only its pid, GPU and size. That takes a look at every process, so
 * it is done only while the last sample of some GPU has more in use than KFD accounts for. */
void drm_clients_add(struct world *world, struct holder_facts *holders);

/* What a render node's fdinfo lists in one region: "vram", "gtt" or "cpu". */
uint64_t drm_client_bytes(const char *info, const char *region);
