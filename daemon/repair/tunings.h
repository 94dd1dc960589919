/* Writes the GPUs' performance levels and power caps for a repair, in a child, since a write to a
 * sick GPU may never return. */
#pragma once

#include "daemon/repair/state.h"

/* Returns whether there is anything to restore. If so, the repair measures again afterwards. */
bool repair_restore_tunings(struct recovery *recovery);
