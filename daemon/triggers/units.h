/* systemd's signals that Docker, containerd or a runner's unit has changed its state. */
#pragma once

#include "common/bus.h"
#include "daemon/triggers/trigger.h"

struct unit_triggers {
    struct trigger of_engine, of_runners;
    sd_bus *bus;
    uint64_t retry_usec;
};

void unit_triggers_init(struct unit_triggers *units, struct node *node);
void unit_triggers_update(struct unit_triggers *units);
void unit_triggers_done(struct unit_triggers *units);
