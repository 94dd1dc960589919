/* Keeps a server on the TCP address that [metrics] listen names. Callers over TCP cannot be
 * identified, so that server has /metrics and nothing else. */
#pragma once

#include "common/backoff.h"
#include "daemon/api/server.h"
#include "node/node.h"

/* A zeroed exporter serves nothing. */
struct exporter {
    struct server *server; /* NULL without an address */
    char *address;         /* on which it listens, or has failed to listen */
    int error;
    struct backoff backoff;
};

/* Opens, moves or closes the server as the setting says, and retries after a failure. */
void exporter_update(struct exporter *exporter, struct node *node);
void exporter_add_problems(const struct exporter *exporter, json_t *problems);
void exporter_done(struct exporter *exporter);
