/* What the kernel has said of the host's memory and disks. No check reads this: it only explains
 * the jobs that it touched. node/world/kernel-log.c fills it in. */
#pragma once

#include "common/clock.h"
#include "common/procfs.h"

#define CGROUP_PATH_SIZE 384
#define MEMORY_HOLDERS_MAX 16
#define MEMORY_KILLS_KEPT 8

/* The processes that had one worker and one cgroup when memory ran out. */
struct memory_holder {
    struct process_id worker;      /* their ancestor, or none */
    char cgroup[CGROUP_PATH_SIZE]; /* empty if it is not known */
    uint64_t bytes;
};

struct memory_kill {
    struct moment moment;
    int pid;
    char name[16];
    bool is_of_node;              /* the node ran out, and no cgroup's limit was reached */
    char limit[CGROUP_PATH_SIZE]; /* the cgroup whose limit was reached, if the kernel named it */
    /* The first holder has the killed process. The others had the most memory under that limit. */
    struct memory_holder holders[MEMORY_HOLDERS_MAX];
    size_t n_holders;
};

struct host_events {
    uint64_t n_kills; /* kill number N is at index N % MEMORY_KILLS_KEPT */
    struct memory_kill kills[MEMORY_KILLS_KEPT];
    char failing_disk[32]; /* the device of the latest error */
    uint64_t disk_error_wall_usec;
};
