/* The TCP address that serves /metrics, and nothing else. */
#pragma once

#include "daemon/api/server.h"

struct daemon;

struct exporter {
    struct server *server;
    char *address; /* that it has, or failed to get */
    int error;
    uint64_t retry_usec;
};

/* Follows the setting, and answers what is waiting. */
void exporter_update(struct daemon *daemon);
void exporter_add_problems(const struct exporter *exporter, json_t *problems);
void exporter_done(struct exporter *exporter);
