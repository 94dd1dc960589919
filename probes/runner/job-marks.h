/* Reads the variables that the runner gives a job's processes, which can prove whose a process is.
 */
#pragma once

#include "probes/facts.h"

/* Keeps nothing else of the environment. The read waits for the process's memory lock, so a process
 * in state D is skipped. */
void job_marks_read(const struct process *process, struct job_marks *ret);
