#pragma once

#include "common/text.h"

/* Makes text from jobs and devices safe to show: valid UTF-8, on one line, with no control or
 * direction characters. Works in place; each offending byte becomes '?'. */
char *unicode_clean(char *string);

/* The number of characters, for aligning columns. */
size_t unicode_width(const char *string);
