#pragma once

#include "cli/cli.h"

/* Each returns an exit status. The second writes the mode into conf.d, and does not reload. */
int mode_check(const char *mode);
int mode_write(const struct arguments *arguments, const char *mode, json_t *changes);
