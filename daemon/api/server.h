/* HTTP on a socket. A request waits here until some pass answers it. */
#pragma once

#include <sys/socket.h>
#include <systemd/sd-event.h>

#include "common/inquiry.h"

#define JSON_CONTENT_TYPE "application/json"

enum http_status {
    HTTP_OK = 200,
    HTTP_ACCEPTED = 202,
    HTTP_BAD_REQUEST = 400,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_CONFLICT = 409,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_UNAVAILABLE = 503,
};

struct request {
    struct ucred peer; /* from the kernel */
    char *method, *path;
    json_t *body; /* an object, with the query's arguments as strings */
    uint64_t arrived_usec;
    bool is_privileged; /* by root or the daemon's own user, from no runner's container and no other
                           pod */

    /* For the handler, which is called on each pass until it answers. */
    unsigned stage;
    uint64_t stage_usec, ticket;
    uint64_t marked_usec, mark, public_mark;
    json_t *result;
    struct answer answer;
    struct process_id worker;
};

struct server;

struct server_owner {
    void (*on_request)(void *userdata); /* server_dispatch() should follow */
    /* Optional: the worker of the job that a process is part of, if any. */
    struct process_id (*find_job)(void *userdata, pid_t pid);
    void *userdata;
};

/* Takes over a listening socket. made_path, if not NULL, is removed at the end. Callers over TCP
 * all count as one user. */
int server_new(sd_event *event, int fd, const char *made_path, struct server_owner owner,
               struct server **ret);
void server_free(struct server *server);

/* Calls `handle` for each request that has no answer yet, and sends the answers. */
void server_dispatch(struct server *server, void (*handle)(struct request *request, void *userdata),
                     void *userdata);

/* Takes over `body`. */
void request_reply(struct request *request, enum http_status status, json_t *body);
/* Takes over `text`. */
void request_reply_text(struct request *request, enum http_status status, const char *content_type,
                        char *text);
void request_refuse(struct request *request, enum http_status status, const char *format, ...)
    _printf_(3, 4);
