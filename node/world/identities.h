/* Notices when a GPU has been moved or replaced, and has what we remember of it follow the part.
 *
 * Latches and test results are kept by address. When a part leaves its address, they are taken out
 * in their saved form, and wait until the part is seen again. Holds and ignores stay with the
 * address, since that is what the operator named. */
#pragma once

#include "model/identity.h"
#include "node/node.h"

struct absent_gpus {
    struct absent_gpu {
        struct gpu_identity identity;
        json_t *latches, *test;
    } * items; /* oldest first */
    size_t count;
};

/* Call this before the checks are judged. */
void identities_update(struct node *node);
/* Takes each missing GPU to have been removed, so that its latches no longer count against the
 * node. */
void identities_accept(struct node *node);
void identities_done(struct node *node);

json_t *identities_save(const struct node *node);
void identities_load(struct node *node, const json_t *saved);
