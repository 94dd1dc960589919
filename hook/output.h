/* What a command prints. */
#pragma once

#include "common/json.h"

/* Prints the message, and returns `status`. */
int complain(int status, const char *format, ...) _printf_(2, 3);
void print_json(const json_t *value);
