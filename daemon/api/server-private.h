/* Private to the server: server.c speaks HTTP, intake.c decides whom it serves, and client.c keeps
 * one connection. */
#pragma once

#include <microhttpd.h>

#include "daemon/api/quota.h"
#include "daemon/api/server.h"

#define CONNECTIONS_MAX 1024
#define TOO_MANY_REQUESTS "too many requests; the limit is 1000 at once, and then 100 a second"

struct client {
    struct server *server;
    int fd;
    struct ucred peer;
    struct quota *quota;
    struct MHD_Connection *connection;
    bool evicted, has_asked;

    struct request request;
    struct text upload;
    enum {
        CLIENT_READING,
        CLIENT_QUEUED, /* until its caller's turn */
        CLIENT_WAITING,
        CLIENT_ANSWERED
    } state;
    enum http_status status;
    char *answer;
    size_t answer_size;
    const char *content_type;
};

struct server {
    sd_event *event;
    sd_event_source *accept_source, *http_source, *timer, *turn_timer;
    struct MHD_Daemon *http;
    int fd;
    char *made_path;
    struct client **clients; /* oldest first */
    size_t n_clients;
    struct quotas quotas;
    uint64_t turn;
    size_t unsent_bytes;
    struct server_owner owner;
};

static inline bool client_is_suspended(const struct client *client) {
    return client->state == CLIENT_QUEUED || client->state == CLIENT_WAITING;
}

/* Readies it for its next request. */
void client_reset(struct client *client);
void client_remove(struct client *client);

/* Takes over a new connection, and hands it to the library or turns it away. */
void intake_admit(struct server *server, int fd);
/* Counts a request against its caller's quota, or returns false. */
bool intake_take_request(struct quota *quota, const struct ucred *peer);
/* Lets one queued request of each caller be handled, so that nobody waits behind a flood. Heavy
 * callers stand back for the others. Returns when the next turn is due. */
uint64_t intake_give_turns(struct server *server);
/* Root or the daemon's own user, from no pod but the daemon's. */
bool peer_is_operator(const struct ucred *peer);
/* Whether that is who calls, from outside any job. Only its connections are limited. */
bool quota_is_exempt(const struct quota *quota);
