/* Showing and setting the mode, for `runner-health mode` and for `enroll --mode`.
 *
 * The mode is saved in a drop-in file of its own, so the operator's files are never edited. */
#pragma once

#include "cli/cli.h"

/* Saves the mode that --mode names, unless that could put a sick runner back to work. The daemon is
 * not told to reload. Returns an exit status. */
int mode_set_for_enroll(const struct arguments *arguments, struct string_list *changes);
