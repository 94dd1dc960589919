/* Wakes the node at once when a listener, a waiting loop or a worker exits. */
#pragma once

#include "node/node.h"

/* Zeroed, it watches nothing. */
struct watches {
    struct exit_watch **items;
    size_t count;
};

void watches_update(struct watches *watches, struct node *node);
void watches_done(struct watches *watches);
