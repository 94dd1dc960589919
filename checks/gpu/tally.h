/* Whose the memory on one GPU is. */
#pragma once

#include "probes/facts.h"

enum owner {
    OWNER_NOBODY, /* it has exited */
    OWNER_LIVE_JOB,
    OWNER_INTRUDER, /* the live job of a runner that was not given this GPU, or a share of it */
    OWNER_ENDING_JOB,
    OWNER_FINISHED_JOB,
    OWNER_STRANGER,
    OWNER_UNTRACED, /* a container that began during a neighbour's job */
};

struct tally {
    uint64_t live_bytes, held_bytes;
    uint64_t dead_bytes; /* that KFD lists for processes which have exited, and have no heir */
    bool live;           /* a job that was given the GPU may be using it */
    size_t n_held;       /* holdings outside live jobs */
    uint64_t partition_bytes[PARTITIONS_MAX];
    uint64_t ending_bytes, intruding_bytes;
    uint32_t intruded; /* a mask of partitions */
    const struct holding *largest, *intrusion;
    enum owner largest_owner;
    const struct runner *intruder;
};

struct tally tally_take(const struct subject *subject, size_t gpu);
