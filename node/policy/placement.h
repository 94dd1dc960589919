/* Whether a runner may work. This is the one place that decides it: the gate, the hooks,
 * withdrawal, outages, recovery and every report read its answer. */
#pragma once

#include "config/settings.h"
#include "model/standing.h"

struct placement_query {
    const struct standing *standing;
    const struct hold *own_hold; /* or that of one of its GPUs */
    const struct hold *node_hold;
    const struct settings *settings;
    bool is_enrolled, is_known;
    bool is_recovering; /* the recovery command wants every runner out */
    uint64_t now_usec;
};

struct placement placement_decide(const struct placement_query *query);
/* Why it is not in, for people. */
char *placement_explain(const struct placement *placement, const struct standing *standing);
