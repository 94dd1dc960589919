/* Keeps one orchestrator up to date, from a child. */
#pragma once

#include "common/backoff.h"
#include "daemon/report/orchestrator.h"

struct channel {
    const struct orchestrator *orchestrator;
    struct reports *reports;
    json_t *receipt;
    json_t *order; /* the latest that was planned */
    uint64_t mark; /* what must be saved before that is carried out */
    struct task *task;
    bool is_due;
    struct backoff backoff; /* after a success, it is due for a refresh */
    uint64_t quiet_usec;    /* until when the service wants no call at all */
    char *problem;
    bool has_given_up; /* so the problem stays, though there is nothing to try again */
};

void channel_plan(struct channel *channel);
void channel_send(struct channel *channel);
void channel_done(struct channel *channel);
