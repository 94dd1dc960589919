/* What the kernel has said of the GPUs, condensed into events. node/world/kernel-log.c fills the
 * history, and the checks read it. */
#pragma once

#include "common/clock.h"
#include "model/finding.h"
#include "model/host-events.h"

enum kernel_kind {
    KERNEL_NOTHING,
    /* The next six kinds tell the story of a hang and its reset, so their sequence matters. */
    KERNEL_HANG,
    KERNEL_CONTAINED,   /* the hang was dealt with, and no reset is needed */
    KERNEL_DOWN,        /* the GPU did not wake or resume, and only a reset brings it back */
    KERNEL_RESET_BEGUN, /* for a fault that the line names */
    KERNEL_RESET_ASKED, /* begun by an operator, or for a cause that the line does not give */
    KERNEL_RESET_DONE,
    /* For the kinds from here on, one event for each GPU is enough. */
    KERNEL_JOB_BUG,
    KERNEL_ERROR, /* means little unless it keeps repeating */
    KERNEL_WARNING,
    KERNEL_BLOCKED, /* the kernel's own report of a task that waits inside the driver */
    KERNEL_FIRMWARE_SILENT,
    KERNEL_INIT_FAILED,
    KERNEL_WORN_OUT,
    KERNEL_CRASH,
    KERNEL_RESET_WITHHELD,    /* the GPU needs a reset, and the driver's own recovery is off */
    KERNEL_RESET_UNCONFIRMED, /* stands for the line of success that our own reset did not bring */
    KERNEL_FATAL_INTERRUPT,   /* logged by one GPU of a hive, for an error in any of them */
    KERNEL_FATAL,
    /* The driver has started this GPU afresh. */
    KERNEL_LOADED,
    KERNEL_KIND_COUNT,
};

/* By default, the kernel reports no more blocked tasks than this in one boot. */
#define BLOCKED_PIDS_MAX 10

struct kernel_event {
    enum kernel_kind kind;
    char address[PCI_ADDRESS_SIZE]; /* older drivers leave it out of some lines */
    uint64_t first_usec, last_usec; /* on the log's clock */
    uint64_t count;
    bool is_ring_timeout; /* a hang that showed only as the timeout of a ring */
    bool is_under_job;    /* a runner's job had the GPU, and may be the cause */
    char line[200];
    int earlier_pids[BLOCKED_PIDS_MAX]; /* the blocked tasks of the reports that this one repeats */
};

/* The lines of one GPU's start lie within this time. */
#define KERNEL_START_USEC (2 * USEC_PER_MINUTE)

#define KERNEL_EVENTS_MAX 512
/* An error that has come this often counts as one that keeps repeating. */
#define KERNEL_REPEATS_MIN 5

struct kernel_history {
    int error;             /* of reading the log */
    bool reading;          /* the lines from before our start are still being read */
    uint64_t now_usec;     /* on the log's clock */
    uint64_t now_ticks;    /* the same moment, on the clock of processes' start times */
    bool task_still_waits; /* a task that the kernel reported as blocked still is */
    size_t count;
    struct kernel_event *events; /* oldest first */
    struct host_events host;
};

/* Converts a time on the log's clock to that of processes' start times, which has 100 ticks a
 * second. */
static inline uint64_t kernel_ticks_at(const struct kernel_history *history, uint64_t usec) {
    return usec_between(usec_between(usec, history->now_usec) / 10000, history->now_ticks);
}
