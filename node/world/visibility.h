/* Applies ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES as ROCm does. ROCr and HIP read their lists
 * by different rules, and we must arrive at the GPUs that a job would really get. */
#pragma once

#include "model/world.h"

#define ENTRY_SIZE sizeof(((struct scope *)0)->bad_entry)

/* Each function narrows and rearranges `selection`. It returns false if an entry ended the list
 * early or was skipped, and then puts that entry in bad_entry. */
bool visibility_apply_rocr(const char *value, const struct topology *topology,
                           struct selection *selection, char bad_entry[static ENTRY_SIZE]);
bool visibility_apply_hip(const char *value, const struct topology *topology,
                          struct selection *selection, char bad_entry[static ENTRY_SIZE]);
