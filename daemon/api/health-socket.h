/* The socket on which AMD's device plugin asks which GPUs are healthy. The kubelet gives the others
 * to no pod. AMD's metrics exporter serves the same path, and always has the right of way.
 *
 * The plugin takes a missing socket to mean that every GPU is healthy, until its next call. So the
 * socket is served from the first pass on, and is made again as soon as someone deletes it. */
#pragma once

#include "common/string-list.h"
#include "daemon/api/grpc-server.h"
#include "node/node.h"

#define HEALTH_METHOD "/metricssvc.MetricsService/List"

struct health_socket {
    char *path;
    struct grpc_server *server;
    ino_t inode;            /* of our socket, to notice when another program replaces it */
    sd_event_source *watch; /* on the socket's folder */
    uint64_t opened_usec, retry_usec;
    int error;
    uint64_t polled_usec;         /* when the plugin last called; 0 if it does not */
    struct string_list withheld;  /* the devices in the reply */
    struct string_list inherited; /* those in the last daemon's, until we have measured them */
    struct text reply;
};

/* Replaces the socket of a daemon that is about to stand aside. Calls wait for the event loop. */
void health_socket_take_over(struct health_socket *health, sd_event *event, const char *path);
void health_socket_update(struct health_socket *health, struct node *node);
void health_socket_describe(const struct health_socket *health, struct node *node, json_t *notices,
                            json_t *problems);
json_t *health_socket_save(const struct health_socket *health);
void health_socket_load(struct health_socket *health, struct node *node, const json_t *object);
void health_socket_done(struct health_socket *health);
