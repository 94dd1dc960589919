/* Dotted version numbers, compared by number: 7.14 is later than 7.2. */
#pragma once

#include "common/macro.h"

/* Takes "<", "<=", "=", "==", "!=", ">=" or ">" off the front, and returns it in the form that
 * comparison_holds() takes. No operator means equality. */
unsigned comparison_parse(const char **cursor);
/* `sign` is negative, zero or positive, as from strcmp(). */
bool comparison_holds(unsigned comparison, int sign);

/* Returns whether a version lies in a range, or -EINVAL if the range is malformed. A range is
 * "6.2", "6.0-6.4", "6.0..6.4" or ">=6.0, <7". A bound covers all versions that start with it, so
 * "6.2" includes 6.2.4. */
int version_in_range(const char *version, const char *range);
