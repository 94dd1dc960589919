/* Which test of a GPU is due next. */
#pragma once

#include "node/node.h"

struct want {
    uint64_t due_usec; /* USEC_NEVER if none is */
    enum test_kind kind;
    bool is_risky; /* the GPU has failed before, so it runs alone, and on an idle hive */
    bool is_ordered;
};

struct want want_find(struct node *node, const struct subject *subject,
                      const struct gpu_record *record);
