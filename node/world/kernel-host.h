/* Keeps what the kernel's log says of the host's memory and disks.
 *
 * The kernel reports a kill for memory by pids, which mean nothing once their processes are gone.
 * So each pid's worker and cgroup are looked up as the report is read, by calls that never wait for
 * a process's memory. */
#pragma once

#include "probes/host/kernel-lines.h"

/* Takes a message that was logged at `moment`. Returns whether it has added a kill. */
bool host_events_take(struct host_events *events, struct oom_report *report, const char *message,
                      struct moment moment);
