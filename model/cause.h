/* A cause: something that happened on the node during a job, and that can make a job fail.
 *
 * Every job's record keeps its causes, whatever the job's result, since the result is known only at
 * the end and a GPU's hangs count under jobs that pass too. A cause says what we saw, and is no
 * verdict on the node. */
#pragma once

#include "common/fields.h"
#include "model/finding.h"

enum cause_kind {
    CAUSE_UNKNOWN,  /* a later release wrote it */
    CAUSE_GPU_HANG, /* whether a reset of one queue ended it, or of the GPU, or nothing */
    CAUSE_MEMORY_KILL,
    CAUSE_DOCKER,
    CAUSE_DISK_FULL,
    CAUSE_DISK_ERROR,
    CAUSE_LINK_DOWN,
    CAUSE_SERVICE_LOST,
    CAUSE_CPU_WAIT,
    CAUSE_MEMORY_WAIT,
    CAUSE_IO_WAIT,
    CAUSE_KIND_COUNT,
};

/* Whose doing a cause is, as far as we can tell. */
enum blame {
    BLAME_JOB,
    BLAME_EITHER,
    BLAME_NODE,
};

struct cause {
    enum cause_kind kind;
    enum blame blame;
    char gpu[PCI_ADDRESS_SIZE];               /* only of a hang, and only if the kernel named it */
    uint64_t first_wall_usec, last_wall_usec; /* when it was first and last seen */
    char *text;                               /* may name the job's own processes */
};

/* A list that owns its items' texts, and has one item for each kind, blame and GPU. Starts as {0}.
 */
struct causes {
    struct cause *items;
    size_t count;
};

extern const struct field cause_fields[];

/* Adds a copy of the cause. A repeat only gives the earlier item its text and its last time. */
void causes_add(struct causes *causes, const struct cause *cause);
