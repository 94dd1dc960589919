/* Asking the daemon what a config would do: which runners would go out, and what would be cleaned.
 * Only the daemon can tell, since the answer depends on its latches and on what it saw jobs leave.
 */
#pragma once

#include "cli/cli.h"

/* A `mode` that is not NULL overrules the config's. Returns the daemon's reply. If the daemon
 * cannot tell, this says why and returns NULL. */
json_t *preview_ask(const struct arguments *arguments, const struct config *config,
                    const char *mode);
void preview_print(const json_t *reply);
