/* For children that make room on a disk, and must see how far they have come. */
#pragma once

#include "probes/facts.h"

/* An O_PATH descriptor of the place's folder. */
int place_open(const struct place *place);
/* Its space and inodes. */
int place_measure(const struct place *place, struct disk_facts *ret);
