/* Probes of the filesystems under a runner's places: space, inodes, writing, and what appears in
 * shared memory. A filesystem that has shut down after an error may still be flagged read-write, so
 * only real I/O proves that it works.
 *
 * These functions let a child that makes room see how far it has come. */
#pragma once

#include "probes/facts.h"

/* An O_PATH descriptor of the place's folder. */
int place_open(const struct place *place);
/* Reads the place's space and inodes. */
int place_measure(const struct place *place, struct disk_facts *ret);
