/* A trigger has probes run as soon as the system says that something has changed. It only ever
 * brings a measurement forward, so one that is lost costs time alone: the rounds are the net. */
#pragma once

#include "node/node.h"

struct trigger {
    struct node *node;
    uint64_t probes;
    /* For trigger_watch(): reads what there is, without blocking, and calls trigger_pull(). */
    void (*drain)(struct trigger *trigger, int fd);

    sd_event_source *source, *rest_timer, *pace_timer;
    struct bitset runners, echo_runners;
    bool is_pulled, has_echo;
};

/* For one runner's probes or, with NULL, for everyone's. */
void trigger_pull(struct trigger *trigger, const struct runner *runner);
/* Takes over `fd`, and does nothing if that is negative. */
void trigger_watch(struct trigger *trigger, int fd, uint32_t events);
void trigger_unwatch(struct trigger *trigger);
void trigger_done(struct trigger *trigger);
