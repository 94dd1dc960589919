/* The TCP address that serves /metrics, and nothing else. */
#pragma once

#include "common/backoff.h"
#include "daemon/api/server.h"
#include "node/node.h"

/* Zeroed, it serves nothing. */
struct exporter {
    struct server *server; /* NULL without an address */
    char *address;         /* that it has, or failed to get */
    int error;
    struct backoff backoff;
};

/* Follows the setting. */
void exporter_update(struct exporter *exporter, struct node *node);
void exporter_add_problems(const struct exporter *exporter, json_t *problems);
void exporter_done(struct exporter *exporter);
