/* Probes that find the running listeners in /proc, and read what each passes on to its jobs.
 * Listeners are found by their processes, so a runner needs no config and no unit to be seen. */
#pragma once

#include "probes/facts.h"

/* The folder of the runner whose program, called `name`, this process runs. */
int runner_program_directory(pid_t pid, const char *name, char directory[static PATH_SIZE]);
