#pragma once

#include "common/text.h"

/* Decodes a text file as .NET's StreamReader does: one leading byte order mark selects UTF-8,
 * UTF-16 or UTF-32, and what is malformed becomes U+FFFD. NUL bytes are kept. */
void unicode_decode(const char *data, size_t size, struct text *ret);

/* Makes text from jobs and devices safe to show: valid UTF-8, on one line, with no control or
 * direction characters. Works in place; each offending byte becomes '?'. */
char *unicode_clean(char *string);

/* The number of characters, for aligning columns. */
size_t unicode_width(const char *string);
