/* Reads the kernel's lines about kills for memory and errors of disks. Nothing here does I/O.
 *
 * The report of a kill takes many lines: a table of the processes under the limit, a summary that
 * names the cgroups, and the kill itself. The kernel leaves out the first two when kills come fast,
 * and the table if vm.oom_dump_tasks is off. */
#pragma once

#include "model/host-events.h"

#define OOM_TASKS_MAX 128

/* The state of a report. Starts as {0}. */
struct oom_report {
    struct oom_task {
        int pid;
        uint64_t pages;
    } tasks[OOM_TASKS_MAX]; /* the largest rows of the table */
    size_t n_tasks;
    int pid; /* of the summary, or 0 before it */
    char limit[CGROUP_PATH_SIZE], cgroup[CGROUP_PATH_SIZE];
};

/* Takes one message. Returns true if it is the kill that ends a report. *ret then has one holder,
 * and no time or worker. The caller may still read the table, and must then zero the report. */
bool oom_report_take(struct oom_report *report, const char *message, struct memory_kill *ret);

/* Returns true if the message is an error of a disk or its filesystem, and then names the device.
 */
bool disk_error_parse(const char *message, char *device, size_t size);
