/* Dotted version numbers, compared by number: 7.14 is later than 7.2. */
#pragma once

#include "common/macro.h"

/* Takes "<", "<=", "=", "==", "!=", ">=" or ">" off the front. Returns which results of a
 * comparison satisfy it, for comparison_holds(); with no operator, equality. */
unsigned comparison_parse(const char **cursor);
bool comparison_holds(unsigned comparison, int order);

/* Whether a version lies in a range, or -EINVAL if that is malformed. A bound covers all that start
 * with it, so "6.2" takes 6.2.4. A range is "6.2", "6.0-6.4", "6.0..6.4" or ">=6.0, <7". */
int version_in_range(const char *version, const char *range);
