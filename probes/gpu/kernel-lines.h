/* Reads the kernel's log: amdgpu's own lines, and the kernel's reports that lead into amdgpu. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "model/kernel-events.h"

struct kernel_record {
    uint64_t sequence;
    bool is_drivers; /* the line is amdgpu's, or of a report that leads there */
    bool is_known;   /* its wording is in the table */
    struct kernel_event event;
    char message[1024];
};

/* The state of a kernel report, such as an oops, which takes many lines. Starts as {0}. */
struct kernel_report {
    struct kernel_event heading; /* KERNEL_NOTHING outside a report */
    bool is_drivers;
};

/* Parses one record of /dev/kmsg: "LEVEL,SEQUENCE,USEC,FLAGS;MESSAGE". */
int kernel_record_parse(const char *text, struct kernel_report *report, struct kernel_record *ret);

/* The pid in a KERNEL_BLOCKED event, or 0. */
int kernel_blocked_pid(const struct kernel_event *event);
