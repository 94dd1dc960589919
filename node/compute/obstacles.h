/* Whom a test would disturb, or be disturbed by. Each function returns the reason, or NULL. */
#pragma once

#include "node/node.h"

/* Whether GPUs are tested unattended. */
bool testing_is_in_use(const struct node *node);

/* A job, or a queue of a process other than `own_pids`, within that extent around the GPU. */
const char *obstacle_of_work(struct world *world, const struct gpu *gpu, enum idle_extent extent,
                             const pid_t *own_pids, size_t n_own_pids);
/* What only an operator may go past. */
const char *obstacle_unattended(struct node *node, const struct gpu *gpu);
/* Whether gpu.compute has a latch that names the GPU, and that no pass would end. */
bool gpu_is_latched(const struct node *node, const char *address);
