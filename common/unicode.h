/* Prepares text for people to read. Names from jobs and devices can hold any bytes, and could
 * otherwise break a line of a log or send commands to a terminal. */
#pragma once

#include "common/text.h"

/* Makes text from jobs and devices safe to show: valid UTF-8, on one line, with no control or
 * direction characters. Works in place; each offending byte becomes '?'. */
char *unicode_clean(char *string);

/* Counts the characters, for aligning columns. */
size_t unicode_width(const char *string);
