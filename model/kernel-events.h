/* What the kernel has said of the GPUs. */
#pragma once

#include "model/finding.h"

enum kernel_kind {
    KERNEL_NOTHING,
    /* These tell a story together, so their order counts. */
    KERNEL_HANG,
    KERNEL_CONTAINED, /* the hang was dealt with, and no reset is needed */
    KERNEL_RESET_BEGUN,
    KERNEL_RESET_ASKED, /* begun, by an operator */
    KERNEL_RESET_DONE,
    /* Of these, one for each GPU is enough. */
    KERNEL_JOB_BUG,
    KERNEL_WARNING,
    KERNEL_FIRMWARE_SILENT,
    KERNEL_INIT_FAILED,
    KERNEL_WORN_OUT,
    KERNEL_FATAL,
    /* The driver has started this GPU afresh. */
    KERNEL_LOADED,
    KERNEL_KIND_COUNT,
};

struct kernel_event {
    enum kernel_kind kind;
    char address[PCI_ADDRESS_SIZE]; /* older drivers leave it out of some lines */
    uint64_t first_usec, last_usec; /* on the log's clock */
    uint64_t count;
    char line[200];
};

#define KERNEL_EVENTS_MAX 512

struct kernel_history {
    int error;         /* of reading the log */
    bool reading;      /* its backlog, still */
    uint64_t now_usec; /* on the log's clock */
    size_t count;
    struct kernel_event *events; /* oldest first */
};
