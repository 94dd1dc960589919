/* Reads a job's result from its worker's log into its record.
 *
 * The log is read twice. The completed hook needs the result while the worker still runs. The
 * record needs it after the worker's exit, since the hook may never have come, and the job can
 * still fail or be cancelled after it. If the log is gone by then, as with a pod, the first reading
 * stands.
 *
 * The job owns the log and its folder. So a child reads them, as the runner's user and through the
 * runner's mounts. */
#pragma once

#include "node/node.h"

/* Starts the reading that is due, for a job that is over and has an open record. Returns true once
 * that reading has ended, with or without a result. The node is woken then. */
bool job_result_read(struct node *node, const struct runner *runner, struct job *job);
