#include "daemon/api/server.h"

#include <microhttpd.h>
#include <poll.h>
#include <sched.h>

#include "common/file.h"
#include "common/quantity.h"
#include "common/timer.h"
#include "daemon/api/quota.h"

#define BODY_MAX_BYTES (16 * KIB)
#define HEADERS_MAX_BYTES (16 * KIB)
#define IDLE_TIMEOUT_SEC 10U
#define ACCEPTS_PER_WAKE 32
#define CONNECTIONS_MAX 1024
#define TOO_MANY_REQUESTS "too many requests; the limit is 1000 at once, and then 100 a second"
/* Callers that do not read can make us keep this much, in answers too large for a socket's buffer.
 */
#define UNSENT_MAX_BYTES (32 * MIB)
#define SMALL_ANSWER_BYTES (64 * KIB)
/* How long a heavy caller stands back for others. A hook on a healthy node takes less. */
#define YIELD_USEC (50 * USEC_PER_MSEC)

struct client {
    struct server *server;
    int fd;
    struct caller caller;
    struct quota *quota;
    struct MHD_Connection *connection;
    bool evicted; /* it has been shut down to make room, and the library is yet to notice */
    bool has_asked;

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

static bool client_is_suspended(const struct client *client) {
    return client->state == CLIENT_QUEUED || client->state == CLIENT_WAITING;
}

/* Readies the connection for its next request. */
static void client_reset(struct client *client) {
    free(client->request.method);
    free(client->request.path);
    json_decref(client->request.body);
    json_decref(client->request.result);
    answer_done(&client->request.answer);
    client->request = (struct request){0};
    text_done(&client->upload);
    free(TAKE_PTR(client->answer));
    client->server->unsent_bytes -= client->answer_size;
    client->answer_size = 0;
    client->state = CLIENT_READING;
}

static void client_remove(struct client *client) {
    struct server *server = client->server;
    size_t count = 0;

    FOR_EACH(each, server->clients, server->n_clients)
        if (*each != client)
            server->clients[count++] = *each;
    server->n_clients = count;
    client->quota->n_connections--;
    client_reset(client);
    free(client);
}

/* Root outside any job is limited only in its number of connections. */
static bool quota_is_exempt(const struct quota *quota) {
    return quota->job.pid == 0 && uid_is_trusted(quota->uid);
}

void request_reply_text(struct request *request, enum http_status status, const char *content_type,
                        char *text) {
    if (request->on_reply) {
        request->on_reply(request->userdata, status, text);
        free(text);
        return;
    }

    struct client *client = (struct client *)((char *)request - offsetof(struct client, request));
    size_t size = strlen(text);

    if (size > SMALL_ANSWER_BYTES && client->server->unsent_bytes + size > UNSENT_MAX_BYTES &&
        !quota_is_exempt(client->quota)) {
        replace_string(&text,
                       xstrdup("{\"error\":\"too many large answers are waiting to be read\"}\n"));
        size = strlen(text);
        status = HTTP_TOO_MANY;
        content_type = JSON_CONTENT_TYPE;
    }
    client->server->unsent_bytes += size;
    client->answer_size = size;
    client->answer = text;
    client->content_type = content_type;
    client->status = status;
    if (client_is_suspended(client))
        MHD_resume_connection(client->connection);
    client->state = CLIENT_ANSWERED;
}

void request_reply(struct request *request, enum http_status status, json_t *body) {
    _cleanup_free_ char *text = must(json_dumps(body, JSON_COMPACT));

    json_decref(body);
    request_reply_text(request, status, JSON_CONTENT_TYPE, xasprintf("%s\n", text));
}

void request_refuse(struct request *request, enum http_status status, const char *format, ...) {
    _cleanup_free_ char *message = XFORMAT(format);
    request_reply(request, status, json_pack("{so}", "error", json_text(message)));
}

/* Counts a request against its caller's quota. Returns false if the quota is spent. */
static bool take_request(struct quota *quota, const struct ucred *peer) {
    return quota_is_exempt(quota) || quota_take_request(quota, peer->pid, now_usec());
}

/* Reads who the caller is, and counts its first request. Returns NULL if its quota is spent. */
static struct quota *identify_and_charge(struct server *server, struct caller *caller) {
    const struct server_owner *owner = &server->owner;
    struct quota *quota = quota_find_refusing(&server->quotas, caller->peer.pid, now_usec());
    struct process_id job = {0};

    /* A process that goes on flooding is turned away before we spend any reads of /proc on it. */
    if (quota && !take_request(quota, &caller->peer))
        return NULL;
    caller_read(caller);
    if (quota)
        return quota;

    if (owner->find_job)
        job = owner->find_job(owner->userdata, caller);
    quota = quota_get(&server->quotas, caller->peer.uid, job, now_usec());
    return take_request(quota, &caller->peer) ? quota : NULL;
}

/* The library does not notice a hang-up while a request is parked, so we poll for one. */
static bool is_waiting_hook(const struct client *client) {
    return client_is_suspended(client) && after_prefix(client->request.path, "/v1/jobs/") &&
           poll(&(struct pollfd){.fd = client->fd}, 1, 0) == 0;
}

/* Closes the oldest connection if the caller, or the server, is at its limit. A waiting hook is
 * never closed, since its job would then run unchecked. Returns false if there is no room. */
static bool make_room(struct server *server, const struct quota *quota) {
    size_t n_own = 0, n_all = 0;

    FOR_EACH(client, server->clients, server->n_clients) {
        n_all += !(*client)->evicted;
        n_own += !(*client)->evicted && (*client)->quota == quota;
    }
    bool is_over = n_own >= quota_connections_max(quota);
    if (!is_over && (n_all < CONNECTIONS_MAX || quota_is_exempt(quota)))
        return true;

    FOR_EACH(each, server->clients, server->n_clients) {
        struct client *victim = *each;

        if (victim->evicted || (is_over && victim->quota != quota) || is_waiting_hook(victim))
            continue;
        victim->evicted = true;
        if (client_is_suspended(victim))
            request_refuse(&victim->request, HTTP_UNAVAILABLE, "too many connections");
        shutdown(victim->fd, SHUT_RDWR);
        return true;
    }
    return false;
}

static void turn_away(int fd, const char *reason) {
    char reply[256];

    PRINT_STRING(reply,
                 "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: "
                 "%zu\r\n\r\n{\"error\":\"%s\"}\n",
                 strlen(reason) + strlen("{\"error\":\"\"}\n"), reason);
    send(fd, reply, strlen(reply), MSG_NOSIGNAL);
    close(fd);
}

void server_adopt(struct server *server, int fd) {
    struct caller caller = {.peer.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller.peer, &(socklen_t){sizeof(caller.peer)});
    struct quota *quota = identify_and_charge(server, &caller);
    if (!quota) {
        turn_away(fd, TOO_MANY_REQUESTS);
        return;
    }
    if (!make_room(server, quota)) {
        turn_away(fd, "too many connections");
        return;
    }

    struct client *client = *ARRAY_APPEND(server->clients, server->n_clients) =
        xcalloc(1, sizeof(*client));
    *client = (struct client){.server = server, .fd = fd, .caller = caller, .quota = quota};
    quota->n_connections++;

    /* The library closes the descriptor even when this fails, and may already have had
     * on_connection() remove the client. */
    size_t count = server->n_clients;
    if (MHD_add_connection(server->http, fd, &(struct sockaddr){.sa_family = AF_UNIX},
                           sizeof(struct sockaddr)) != MHD_YES &&
        server->n_clients == count)
        client_remove(client);
}

/* True if a caller who is not heavy has a request that has only just arrived. */
static bool has_light_caller(const struct server *server, uint64_t time_usec) {
    FOR_EACH(client, server->clients, server->n_clients)
        if (client_is_suspended(*client) && !quota_is_heavy((*client)->quota, time_usec) &&
            time_usec < (*client)->request.arrived_usec + YIELD_USEC)
            return true;
    return false;
}

/* Lets one queued request of each caller be handled, so that nobody waits behind a flood. Heavy
 * callers stand back for the others. Returns when the next turn is due. */
static uint64_t give_turns(struct server *server) {
    uint64_t time_usec = now_usec(), next_usec = USEC_NEVER;
    bool heavy_yield = has_light_caller(server, time_usec);

    server->turn++;
    FOR_EACH(each, server->clients, server->n_clients) {
        struct client *client = *each;
        struct quota *quota = client->quota;

        if (client->state != CLIENT_QUEUED)
            continue;
        if (heavy_yield && quota_is_heavy(quota, time_usec) &&
            time_usec < quota->served_usec + YIELD_USEC) {
            next_usec = MIN(next_usec, quota->served_usec + YIELD_USEC);
        } else if (quota->turn == server->turn) {
            next_usec = 0;
        } else {
            quota->turn = server->turn;
            quota->served_usec = time_usec;
            client->state = CLIENT_WAITING;
        }
    }
    return next_usec;
}

static enum MHD_Result send_answer(struct client *client) {
    struct MHD_Response *response = must(MHD_create_response_from_buffer(
        client->answer_size, client->answer, MHD_RESPMEM_PERSISTENT));

    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, client->content_type);
    if (client->status == HTTP_TOO_MANY)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    enum MHD_Result result = MHD_queue_response(client->connection, client->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result take_argument(void *body, enum MHD_ValueKind kind, const char *key,
                                     const char *value) {
    json_object_set_new(body, key, json_text(value ? value : ""));
    return MHD_YES;
}

static void refuse_at_exit(struct request *request) {
    request_refuse(request, HTTP_UNAVAILABLE, "the daemon is stopping");
}

static void finish_reading(struct server *server, struct client *client) {
    struct request *request = &client->request;
    json_error_t error = {.text = "it is not an object"};

    request->body = client->upload.length
                        ? json_loadb(client->upload.data, client->upload.length, 0, &error)
                        : json_object();
    if (!json_is_object(request->body)) {
        request_refuse(request, HTTP_BAD_REQUEST, "the body must be a JSON object%s%s",
                       *error.text ? ": " : "", error.text);
        return;
    }
    if (!server->owner.on_request) {
        refuse_at_exit(request);
        return;
    }
    MHD_get_connection_values(client->connection, MHD_GET_ARGUMENT_KIND, take_argument,
                              request->body);
    request->arrived_usec = now_usec();
    arguments_read(&request->arguments, request->body);
    client->state = CLIENT_QUEUED;
    MHD_suspend_connection(client->connection);
    server->owner.on_request(server->owner.userdata);
}

static enum MHD_Result on_http(void *userdata, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *data,
                               size_t *size, void **context) {
    struct client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    if (!client)
        return MHD_NO;
    if (!*context) {
        const char *length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND,
                                                         MHD_HTTP_HEADER_CONTENT_LENGTH);

        *context = client;
        client_reset(client);
        client->request = (struct request){
            .caller = client->caller, .method = xstrdup(method), .path = xstrdup(path)};
        /* A connection's first request was counted when it was accepted. */
        bool is_allowed = !client->has_asked || take_request(client->quota, &client->caller.peer);
        client->has_asked = true;
        if (!is_allowed)
            request_refuse(&client->request, HTTP_TOO_MANY, TOO_MANY_REQUESTS);
        else if (length && strtoull(length, NULL, 10) > BODY_MAX_BYTES)
            request_refuse(&client->request, HTTP_TOO_LARGE,
                           "the body is larger than the limit of %s", BYTES(BODY_MAX_BYTES));
    } else if (*size > 0) {
        /* A chunked body gives no length in advance, and cannot be answered midway. */
        if (client->upload.length + *size > BODY_MAX_BYTES)
            return MHD_NO;
        text_add(&client->upload, data, *size);
        *size = 0;
    } else if (client->state == CLIENT_READING) {
        finish_reading(userdata, client);
    }
    return client->state == CLIENT_ANSWERED ? send_answer(client) : MHD_YES;
}

static void on_sent(void *userdata, struct MHD_Connection *connection, void **context,
                    enum MHD_RequestTerminationCode code) {
    if (*context)
        client_reset(*context);
}

static void on_connection(void *userdata, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code) {
    struct server *server = userdata;

    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*context)
            client_remove(TAKE_PTR(*context));
        return;
    }

    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    FOR_EACH(client, server->clients, server->n_clients)
        if ((*client)->fd == fd && !(*client)->connection) {
            (*client)->connection = connection;
            *context = *client;
        }
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata);

static int run_http(struct server *server) {
    MHD_UNSIGNED_LONG_LONG timeout_msec;

    MHD_run(server->http);
    bool has_timeout = MHD_get_timeout(server->http, &timeout_msec) == MHD_YES;
    return timer_set(server->event, &server->timer,
                     has_timeout ? now_usec() + timeout_msec * USEC_PER_MSEC : USEC_NEVER, on_timer,
                     server);
}

static int on_timer(sd_event_source *source, uint64_t usec, void *userdata) {
    return run_http(userdata);
}

static int on_http_ready(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    return run_http(userdata);
}

static int on_accept_ready(sd_event_source *source, int listen_fd, uint32_t events,
                           void *userdata) {
    for (int i = 0; i < ACCEPTS_PER_WAKE; i++) {
        int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0)
            break;
        server_adopt(userdata, fd);
    }
    return run_http(userdata);
}

static int on_turn(sd_event_source *source, uint64_t usec, void *userdata) {
    const struct server *server = userdata;

    server->owner.on_request(server->owner.userdata);
    return 0;
}

void server_dispatch(struct server *server, void (*handle)(struct request *request, void *userdata),
                     void *userdata) {
    uint64_t turn_usec = give_turns(server);
    bool answered = false;

    FOR_EACH(client, server->clients, server->n_clients) {
        if ((*client)->state != CLIENT_WAITING)
            continue;
        handle(&(*client)->request, userdata);
        answered |= (*client)->state == CLIENT_ANSWERED;
    }
    if (turn_usec != USEC_NEVER)
        timer_set(server->event, &server->turn_timer, turn_usec, on_turn, server);
    if (!answered)
        return;
    run_http(server);
    /* The kernel often wakes the caller on our CPU, where it would wait while we save the state. */
    sched_yield();
}

DEFINE_CLEANUP(struct server *, server_free)

int server_new(sd_event *event, int fd, const char *made_path, struct server_owner owner,
               struct server **ret) {
    _cleanup_(server_freep) struct server *server = xcalloc(1, sizeof(*server));

    *server = (struct server){.event = event,
                              .owner = owner,
                              .fd = fd,
                              .made_path = made_path ? xstrdup(made_path) : NULL};

    /* We accept connections ourselves, to count them by caller. */
    server->http = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_http,
        server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_NOTIFY_COMPLETED,
        on_sent, NULL, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_SEC, MHD_OPTION_CONNECTION_LIMIT,
        2U * CONNECTIONS_MAX, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADERS_MAX_BYTES,
        MHD_OPTION_END);
    if (!server->http)
        return negative_errno();

    int r = sd_event_add_io(event, &server->http_source,
                            MHD_get_daemon_info(server->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                            EPOLLIN, on_http_ready, server);
    if (r >= 0)
        r = sd_event_add_io(event, &server->accept_source, server->fd, EPOLLIN, on_accept_ready,
                            server);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(server);
    return 0;
}

void server_free(struct server *server) {
    if (!server)
        return;
    if (server->made_path)
        unlink(server->made_path);
    /* The library must not be stopped while a connection is suspended. */
    server->owner.on_request = NULL;
    FOR_EACH(client, server->clients, server->n_clients)
        if (client_is_suspended(*client))
            refuse_at_exit(&(*client)->request);
    if (server->http)
        MHD_run(server->http);
    sd_event_source_disable_unref(server->turn_timer);
    sd_event_source_disable_unref(server->accept_source);
    sd_event_source_disable_unref(server->http_source);
    sd_event_source_disable_unref(server->timer);
    if (server->http)
        MHD_stop_daemon(server->http);
    while (server->n_clients > 0)
        client_remove(server->clients[0]);
    quotas_done(&server->quotas);
    closep(&server->fd);
    free(server->clients);
    free(server->made_path);
    free(server);
}
