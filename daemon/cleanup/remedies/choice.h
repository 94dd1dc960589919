/* Chooses the least that must go from a full disk. Pure. */
#pragma once

#include "daemon/cleanup/remedies/litter.h"

/* Reorders `items`, which may all go, so that the chosen come first, and returns their number.
 * That is 0 if all together would not lift the disk above its limits. Temporary entries go first,
 * the largest first, and then checkouts, the least recently used first. None goes that the rest
 * make needless. */
size_t choose_litter(struct litter **items, size_t count, const struct place *place,
                     const struct disk_facts *disk);
