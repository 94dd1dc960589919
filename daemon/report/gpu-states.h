/* Shows each GPU's state and its cause, as a line in an annotation of the Node. A change is also
 * posted as an Event. The annotation itself tells what was shown before, so a restart of the daemon
 * repeats no Event. This is a part of the order in kubernetes.c. */
#pragma once

#include "daemon/report/orchestrator.h"
#include "node/node.h"

enum gpu_state {
    GPU_HEALTHY,
    GPU_PAUSED, /* out of service only because the node is, or until a test has passed */
    GPU_HELD,
    GPU_UNHEALTHY,
    GPU_BRAKED,
    GPU_UNKNOWN,
    GPU_EXCUSED,
    GPU_IN_DOUBT, /* its line stays as it is */
};

struct gpu_states {
    struct shown_gpu {
        char address[PCI_ADDRESS_SIZE];
        enum gpu_state state;
        char *cause; /* without the figures, which change all the time; or NULL */
    } * items;       /* in the sequence of world->gpus */
    size_t count;
};

extern const struct field gpu_states_fields[];

/* In the daemon. `unwell` is what gpu_states_unwell() returned for the last order. */
void gpu_states_plan(struct node *node, uint64_t unwell, struct gpu_states *ret);
uint64_t gpu_states_unwell(const struct gpu_states *states);

/* In the child. `object` is the Node from before the change. */
char *gpu_states_format(struct node *node, const struct gpu_states *states, const json_t *object);
void gpu_states_post_events(struct delivery *delivery, const struct gpu_states *states,
                            const json_t *object);
