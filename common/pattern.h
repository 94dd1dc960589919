/* Matches the wording of log lines. */
#pragma once

/* What follows a match at the start of the text, or NULL. In the pattern, '*' is one word, '#' a
 * number, '+' a number above zero, and '~' any text. */
const char *pattern_match(const char *text, const char *pattern);
