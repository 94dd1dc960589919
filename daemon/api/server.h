/* Serves HTTP on a socket, through libmicrohttpd. The daemon is one thread and decides only in a
 * pass, so a request is parked here and offered to its handler on each pass until it is answered.
 *
 * Any job may connect. The server therefore accepts connections itself, charges each to its
 * caller's quota, and has callers take turns, so that a flood delays only the one who sends it. */
#pragma once

#include <systemd/sd-event.h>

#include "common/inquiry.h"
#include "daemon/api/arguments.h"
#include "daemon/api/caller.h"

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

enum role {
    ROLE_UNDECIDED,
    ROLE_USER,
    ROLE_OPERATOR,
};

struct request {
    struct caller caller;
    char *method, *path;
    json_t *body; /* an object, with the query's arguments as strings */
    struct arguments arguments;
    uint64_t arrived_usec;
    /* Set for a request that has not come through a server, to take its answer. */
    void (*on_reply)(void *userdata, enum http_status status, const char *text);
    void *userdata;

    /* The rest is what the routes remember from one pass to the next. It starts zeroed. */
    enum role role;
    unsigned phase;                          /* each handler has its own */
    uint64_t phase_usec;                     /* when that phase began */
    json_t *result;                          /* a reply that is held back */
    struct answer answer;                    /* from a child */
    uint64_t marked_usec, mark, public_mark; /* see request_is_saved() */

    /* For a hook. A runner can be freed between passes, so it is remembered by its id. */
    char runner_id[PATH_SIZE];
    struct process_id worker; /* of the caller's job, if it has one */
    bool has_announced_pod;
    uint64_t swept_usec; /* the admission rests on samples that began after this */
};

struct server;

struct server_owner {
    void (*on_request)(void *userdata); /* asks for a call of server_dispatch() */
    /* Optional: the worker of the job that the caller is part of, if any. */
    struct process_id (*find_job)(void *userdata, const struct caller *caller);
    void *userdata;
};

/* Takes over a listening socket. made_path, if not NULL, is removed at the end. Callers over TCP
 * all count as one user. */
int server_new(sd_event *event, int fd, const char *made_path, struct server_owner owner,
               struct server **ret);
void server_free(struct server *server);
/* Takes over a new connection, and either serves it or turns it away. */
void server_adopt(struct server *server, int fd);

/* Calls `handle` for each request that has no answer yet, and sends the answers. */
void server_dispatch(struct server *server, void (*handle)(struct request *request, void *userdata),
                     void *userdata);

/* Each of these three answers the request. The first takes over `body`, and the second `text`. */
void request_reply(struct request *request, enum http_status status, json_t *body);
void request_reply_text(struct request *request, enum http_status status, const char *content_type,
                        char *text);
void request_refuse(struct request *request, enum http_status status, const char *format, ...)
    _printf_(3, 4);
