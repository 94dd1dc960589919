/* Prints errors and JSON, in the same way for the hook and for the command line. */
#pragma once

#include "common/json.h"

/* Prints the message on standard error, and returns `status`. */
int complain(int status, const char *format, ...) _printf_(2, 3);
void print_json(const json_t *value);
