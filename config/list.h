/* Settings that are lists. People write a list in many ways, so it is brought into one form when
 * the config is read, and its users need to know only that form. */
#pragma once

#include "common/text.h"

/* Takes commas, semicolons, quotes around each item and brackets around them all, and gives the
 * items with single commas between them. Returns -EINVAL if a quote is out of place. */
int list_normalise(const char *typed, bool splits_at_spaces, char **ret);

/* Calls `visit` for each item of a normalised list, until that returns true. An item with spaces
 * may be meant as one or as several, so it is visited whole and then word by word. */
bool list_any(const char *list, bool (*visit)(const char *item, void *userdata), void *userdata);
