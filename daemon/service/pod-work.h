/* What pods have on the GPUs, which a recovery must not cut short. */
#pragma once

#include "node/node.h"

/* Whether a pod has a GPU that nothing is wrong with. */
bool pods_have_sound_gpu(const struct node *node);
/* What the recovery command must still wait for; or NULL. */
const char *pods_find_obstacle(struct world *world);
