/* Matches the wording of log lines, with patterns that read much like the lines themselves. */
#pragma once

/* Matches at the start of the text, and returns what follows the match, or NULL. In the pattern,
 * '*' is one word, '#' a number, '+' a number above zero, and '~' any text. */
const char *pattern_match(const char *text, const char *pattern);
