/* Reads the file that the daemon publishes for the times when it cannot be asked. Our own failure
 * lets jobs run, but a hold or a latch must outlive the daemon, and a job still needs its
 * variables. daemon/report/publisher.h writes the file. */
#pragma once

#include "common/json.h"

/* The published object of the daemon at that socket, or NULL. The results below point into it. */
json_t *published_read(const char *socket_path);

/* A hold or a latch that kept a runner out when the daemon last published. */
struct last_obstacle {
    const char *cause; /* NULL if there was none */
    bool is_hold;
};

struct last_known_runner {
    const char *name; /* NULL if the runner is neither published nor in a pod */
    struct last_obstacle obstacle;
    /* The variables for a job and for its containers. Both are NULL if they are not known, or if
     * the runner has been given other GPUs since. */
    json_t *env, *container_env;
};

/* For a hook: what is known of the runner whose job this process is part of. */
struct last_known_runner published_find_own_runner(json_t *published);
/* For a gate or a loop: what keeps out the runner that it means, or else the node. `name` may be
 * NULL. */
struct last_obstacle published_find_obstacle(json_t *published, const char *name, bool is_gate);
