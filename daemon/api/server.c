/* HTTP, through libmicrohttpd. */
#include "common/file.h"
#include "common/quantity.h"
#include "common/timer.h"
#include "daemon/api/server-private.h"
#include <sched.h>

#define BODY_MAX_BYTES (16 * KIB)
#define HEADERS_MAX_BYTES (16 * KIB)
#define IDLE_TIMEOUT_SEC 10U
#define ACCEPTS_PER_WAKE 32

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
    request->is_privileged = peer_is_operator(&request->peer);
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
        client->request = (struct request){client->peer, xstrdup(method), xstrdup(path)};
        /* Its first was counted with the connection. */
        bool is_allowed = !client->has_asked || intake_take_request(client->quota, &client->peer);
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
        intake_admit(userdata, fd);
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
    uint64_t turn_usec = intake_give_turns(server);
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
    /* The caller is often woken on our CPU, and would wait there while we save the state. */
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
