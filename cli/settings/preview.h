/* Asking the daemon what a config would do. */
#pragma once

#include "cli/cli.h"

/* A `mode` overrules the config's. Returns NULL, and says why, if the daemon cannot tell. */
json_t *preview_ask(const struct arguments *arguments, const struct config *config,
                    const char *mode);
void preview_print(const json_t *preview);
