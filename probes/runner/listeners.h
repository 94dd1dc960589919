#pragma once

#include "probes/facts.h"

/* The folder of the runner whose program, called `name`, this process runs. */
int runner_program_directory(pid_t pid, const char *name, char directory[static PATH_SIZE]);
