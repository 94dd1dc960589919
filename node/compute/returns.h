/* Keeps a runner that was out for a GPU's fault out until the deep test has run on its GPUs. Under
 * Kubernetes, it does the same for the GPU itself. */
#pragma once

#include "node/node.h"

void returns_update(struct node *node);
/* Which test a return needs of this GPU next: TEST_DEEP, TEST_PEERS, or with false none. */
bool returns_need_test(const struct gpu_record *record, enum test_kind *ret);
