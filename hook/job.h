/* The job's side of the two hooks: describes the job to the daemon, waits for its answer, and
 * writes that to the job's log and environment. The daemon decides everything, unless it cannot be
 * asked. */
#pragma once

#include <stdbool.h>

/* Runs the started hook or the completed hook. Returns an exit status. */
int job_hook_run(const char *socket_path, bool is_start);
