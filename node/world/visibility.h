/* The visibility variables, by the rules of ROCm's two runtimes, which differ. */
#pragma once

#include "model/world.h"

#define ENTRY_SIZE sizeof(((struct scope *)0)->bad_entry)

/* Each narrows and reorders `selection`. They return false if an entry ended the list early or
 * was skipped, and then put it in bad_entry. */
bool visibility_apply_rocr(const char *value, const struct topology *topology,
                           struct selection *selection, char bad_entry[static ENTRY_SIZE]);
bool visibility_apply_hip(const char *value, const struct topology *topology,
                          struct selection *selection, char bad_entry[static ENTRY_SIZE]);
