/* The socket on which AMD's device plugin asks which GPUs are healthy. The kubelet gives the others
 * to no pod. AMD's metrics exporter serves the same path, and always has the right of way. */
#pragma once

#include "common/backoff.h"
#include "daemon/api/grpc-server.h"
#include "node/node.h"

#define HEALTH_METHOD "/metricssvc.MetricsService/List"

struct health_socket {
    char *path;
    struct grpc_server *server;
    ino_t inode; /* of our socket, to notice when another program replaces it */
    uint64_t opened_usec;
    int error;
    struct backoff backoff;
    struct text reply;
};

void health_socket_update(struct health_socket *health, struct node *node);
void health_socket_add_problems(const struct health_socket *health, struct node *node,
                                json_t *problems);
void health_socket_done(struct health_socket *health);
