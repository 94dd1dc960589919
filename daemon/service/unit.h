/* Stopping and starting a runner. These block, and run in a child. Each can be repeated. -EBUSY
 * means "not now", and is no failure. */
#pragma once

#include "daemon/service/listener.h"

int unit_withdraw(const struct desired *desired, struct progress *progress);
/* -ENOLINK: the operator has disabled or masked the unit, so it is no longer ours to start. */
int unit_restore(struct receipt *receipt);
