/* Remembers each GPU's performance level and power cap, and sets them back.
 *
 * Sysfs names no writer. So the settings are read as a job begins and as it ends, and a change is
 * put down to that job only if nobody else had the GPU in between. The remedy in tuning.c
 * undoes such a change unasked, and a repair undoes any. */
#pragma once

#include "node/node.h"

/* A step of each pass, after the jobs have been followed. */
void tunings_follow(struct node *node);
void tunings_save(const struct world *world, json_t *state);
void tunings_load(struct world *world, const json_t *state, bool same_boot);

/* Returns NULL for a GPU that has not been followed yet. */
const struct tuning_note *tuning_find_note(const struct world *world, const struct gpu *gpu);

/* Settings to write. A member of `to` is empty or 0 if that setting stays as it is. The struct has
 * no pointers, so it may be kept, or handed to a child. */
struct tuning_change {
    char gpu[PCI_ADDRESS_SIZE];
    struct tuning from, to;
};

/* Returns whether a setting differs, by the GPU's latest sample, from what it should be. That is
 * the config's value; without one, the value from before jobs changed it; and otherwise the
 * driver's default. Does no I/O. */
bool tuning_find_change(const struct node *node, const struct subject *of_gpu,
                        struct tuning_change *ret);
/* Returns whether a setting differs from `wanted`, in which an empty member stands for any value.
 */
bool tuning_compare(const struct subject *of_gpu, const struct tuning *wanted,
                    struct tuning_change *ret);
/* Returns the GPU's last known settings, less a lock or a raised cap that a job has provably left.
 */
struct tuning tuning_to_keep(const struct world *world, const struct gpu *gpu);
/* Returns words like "performance level manual (should be auto) on GPU 0000:05:00.0". */
char *tuning_describe(const struct tuning_change *change);
/* Writes the settings and reads them back. This blocks, and runs in a child. The caller first asks
 * gpu_find_obstacle() about DISTURBANCE_TUNING. Returns -ESTALE, and writes nothing, if a setting
 * has been changed to a third value since the sample. */
int tuning_restore(struct world *world, const struct tuning_change *change);
