#pragma once

#include "probes/facts.h"

/* Picks them out of a process's environment, and keeps nothing else of it. That read waits for the
 * process's memory lock, so one in state D is passed over. */
void job_marks_read(const struct process *process, struct job_marks *ret);
