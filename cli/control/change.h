/* Asking the daemon for a change, and saying what came of it. */
#pragma once

#include "cli/cli.h"

/* Takes over `body`. Names the daemon's problems, and returns an exit status. */
int post_change(const struct arguments *arguments, const char *route, json_t *body, json_t **ret);
/* Prints the reply as JSON, or else the text, and returns `status`. */
int conclude(const struct arguments *arguments, const json_t *reply, int status, const char *format,
             ...) _printf_(4, 5);
char *describe_verdict(const json_t *reply);
