/* The two things that a repair does to the machine itself: a hive's reset, and a reboot.
 *
 * The reset is the driver's own, through debugfs. A PCI reset, an unbind and a reload are left out
 * on purpose, since the driver does not survive them reliably. The reboot is asked of systemd, so
 * that the node shuts down in good order and the daemon needs no right to reboot. From the
 * DaemonSet's pod, both are reached through the root of the host's first process. */
#pragma once

#include "model/world.h"

/* These two functions return why that cannot be done, or NULL. They only look up names in /sys and
 * /run, which does not block. */
const char *machine_find_reset_obstacle(const struct world *world, const struct gpu *gpu);
const char *machine_find_reboot_obstacle(const struct world *world);

/* Resets the GPU's hive. This runs in a child, and may never return. A result of 0 does not mean
 * that the reset has worked: only the kernel's log shows that. */
int machine_reset(const struct world *world, const char *address);
/* Asks for a reboot, from a child, and returns before the node goes down. */
int machine_reboot(const struct world *world);

/* Returns when the kernel last logged that this GPU's reset succeeded, on the log's clock; or 0. */
uint64_t machine_last_reset_usec(const struct world *world, const char *address);
