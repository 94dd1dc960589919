#pragma once

#include "clients/github.h"
#include "daemon/report/orchestrator.h"

/* One runner's labels. Its page of the receipt has, from the last reading, `id`, `etag`, `custom`
 * and `fixed`; and what we have `removed` and `added`, each noted before it is done. */
struct labelling {
    struct delivery *delivery;
    struct github *github;
    const char *name;
    const json_t *order;
    json_t *page;
};

/* Whether there is anything to undo. */
bool labelling_has_changes(json_t *page);
bool labelling_is_settled(const struct labelling *labelling, uint64_t interval_usec);
int labelling_carry_out(struct labelling *labelling);
