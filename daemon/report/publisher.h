/* Publishes what hooks and commands need when they cannot ask the daemon or read root's files: the
 * settings without their secrets, the remembered GPUs, and each runner's variables. No job's name
 * is in it. */
#pragma once

#include "daemon/state/store.h"
#include "node/node.h"

struct publisher {
    struct store store;
    json_t *runners; /* as last published, by this daemon or an earlier one */
    uint64_t inputs;
};

void publisher_init(struct publisher *publisher, const struct store *of_state,
                    const char *socket_path);
void publisher_update(struct publisher *publisher, struct node *node, const char *boot_id);
void publisher_done(struct publisher *publisher);
