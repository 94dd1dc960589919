/* What the kernel tells of by itself: devices that come and go, and changes to the mount table. */
#pragma once

#include "daemon/triggers/trigger.h"

#define DEVICE_PROBES                                                                  \
    (PROBE_BIT(pci) | PROBE_BIT(topology) | PROBE_BIT(gpu_bus) | PROBE_BIT(gpu_vram) | \
     PROBE_BIT(gpu_access))

void device_trigger_init(struct trigger *trigger, struct node *node);
void mount_trigger_init(struct trigger *trigger, struct node *node);
