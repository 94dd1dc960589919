/* Turns a text file's bytes into UTF-8, by the rule of .NET's StreamReader, which the runner uses:
 * one leading byte order mark selects UTF-8, UTF-16 or UTF-32, and what is malformed becomes
 * U+FFFD. */
#pragma once

#include "common/text.h"

/* Loads iconv's converters. Call this before any child enters a runner's mounts, or the child would
 * load the runner's libraries as code. */
int decode_init(void);
/* Appends the decoded text to `ret`. NUL bytes are kept. */
void decode_text(const char *data, size_t size, struct text *ret);
