/* A cause: something that happened on the node during a job, and that can make a job fail.
 *
 * Every job's record keeps its causes, whatever the job's result, since the result is known only at
 * the end and a GPU's hangs count under jobs that pass too. A cause says what we saw, and is no
 * verdict on the node. */
#pragma once

#include "common/fields.h"
#include "model/finding.h"

/* This bounds a record's size, and leaves room for a hang on each GPU of a large node. */
#define CAUSES_MAX 32
#define PRESSURE_POINTS_MAX 128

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

enum pressure_kind {
    PRESSURE_CPU,
    PRESSURE_MEMORY,
    PRESSURE_IO,
    PRESSURE_KINDS,
};

/* The kernel's totals of waiting, through the course of a job. Starts as {0}. */
struct pressure_series {
    struct pressure_point {
        uint64_t wall_usec, waited_usec[PRESSURE_KINDS];
        uint64_t n_other_jobs;
    } points[PRESSURE_POINTS_MAX];
    size_t count;
    uint64_t spacing_usec; /* the least time between two points, but for the last two */
};

/* What daemon/jobs/job-causes.c must remember while a job runs. */
struct cause_watch {
    bool has_engine;           /* Docker has answered during the job */
    uint64_t engine_wall_usec; /* when that engine started */

    /* The rest is not saved, and begins anew with the daemon. */
    uint64_t since_wall_usec;
    uint64_t watched;       /* a bit for each thing that can be watched now */
    uint64_t n_kills;       /* how many of the kernel's kills have been considered */
    uint64_t pressure_usec; /* when the last point was sampled */
    struct pressure_series pressure;
};

extern const struct field cause_fields[];

/* Adds a copy of the cause. A repeat only gives the earlier item its text and its last time. */
void causes_add(struct causes *causes, const struct cause *cause);
