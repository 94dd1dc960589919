/* HTTP on the Unix socket. A request waits here until some pass answers it. */
#pragma once

#include <sys/socket.h>
#include <systemd/sd-event.h>

#include "common/json.h"

enum http_status {
    HTTP_OK = 200,
    HTTP_ACCEPTED = 202,
    HTTP_BAD_REQUEST = 400,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_CONFLICT = 409,
    HTTP_TOO_LARGE = 413,
    HTTP_UNAVAILABLE = 503,
};

struct request {
    struct ucred peer; /* from the kernel */
    char *method, *path;
    json_t *body; /* an object, with the query's arguments as strings */
    uint64_t arrived_usec;

    /* For the handler, which is called on each pass until it answers. */
    unsigned stage;
    uint64_t stage_usec, ticket;
    json_t *result;
    struct process_id worker;
};

struct server;

/* Uses the socket that systemd passed, or else makes one at `path`. */
int server_new(sd_event *event, const char *path, void (*on_request)(void *userdata),
               void *userdata, struct server **ret);
void server_free(struct server *server);

/* Calls `handle` for each request that has no answer yet, and sends the answers. */
void server_dispatch(struct server *server, void (*handle)(struct request *request, void *userdata),
                     void *userdata);

/* Takes over `body`. */
void request_reply(struct request *request, enum http_status status, json_t *body);
void request_refuse(struct request *request, enum http_status status, const char *format, ...)
    _printf_(3, 4);
/* Whether the caller is root or the daemon's own user. */
bool request_is_privileged(const struct request *request);
