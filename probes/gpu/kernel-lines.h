/* What amdgpu's lines in the kernel log mean. */
#pragma once

#include "model/kernel-events.h"

/* Parses one record of /dev/kmsg: "LEVEL,SEQUENCE,USEC,FLAGS;MESSAGE". */
int kernel_record_parse(const char *record, uint64_t *ret_sequence, struct kernel_event *ret);
