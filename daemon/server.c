#include "daemon/server.h"

#include <microhttpd.h>
#include <poll.h>

#include "common/file.h"
#include "common/timer.h"
#include "common/units.h"

#define BODY_MAX_BYTES (16 * KIB)
#define HEADERS_MAX_BYTES (8 * KIB)
#define IDLE_TIMEOUT_SEC 10U
/* A hook and a waiting loop for each of a hundred runners that share a user. */
#define CONNECTIONS_PER_USER_MAX 256
#define CONNECTIONS_MAX 1024
#define ACCEPTS_PER_WAKE 32

struct client {
    int fd;
    struct ucred peer;
    struct MHD_Connection *connection;
    bool evicted;

    struct request request;
    struct text upload;
    enum {
        CLIENT_READING,
        CLIENT_WAITING,
        CLIENT_ANSWERED
    } state;
    enum http_status status;
    char *answer;
    const char *content_type;
};

struct server {
    sd_event *event;
    sd_event_source *accept_source, *http_source, *timer;
    struct MHD_Daemon *http;
    int fd;
    char *made_path;
    struct client **clients; /* oldest first */
    size_t n_clients;
    void (*on_request)(void *userdata);
    void *userdata;
};

static void client_reset(struct client *client) {
    free(client->request.method);
    free(client->request.path);
    json_decref(client->request.body);
    json_decref(client->request.result);
    client->request = (struct request){0};
    text_done(&client->upload);
    free(TAKE_PTR(client->answer));
    client->state = CLIENT_READING;
}

static void client_remove(struct server *server, struct client *client) {
    size_t count = 0;

    FOR_EACH(each, server->clients, server->n_clients)
        if (*each != client)
            server->clients[count++] = *each;
    server->n_clients = count;
    client_reset(client);
    free(client);
}

void request_reply_text(struct request *request, enum http_status status, const char *content_type,
                        char *text) {
    struct client *client = (struct client *)((char *)request - offsetof(struct client, request));

    client->answer = text;
    client->content_type = content_type;
    client->status = status;
    if (client->state == CLIENT_WAITING)
        MHD_resume_connection(client->connection);
    client->state = CLIENT_ANSWERED;
}

void request_reply(struct request *request, enum http_status status, json_t *body) {
    _cleanup_free_ char *text = must(json_dumps(body, JSON_COMPACT));

    json_decref(body);
    request_reply_text(request, status, "application/json", xasprintf("%s\n", text));
}

void request_refuse(struct request *request, enum http_status status, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    _cleanup_free_ char *message = xvasprintf(format, arguments);
    va_end(arguments);
    request_reply(request, status, json_pack("{so}", "error", json_text(message)));
}

/* A job that has sudo in its pod is not the node's operator. */
static bool is_operator(const struct ucred *peer) {
    char cgroup[1024], pod[POD_UID_SIZE], own_pod[POD_UID_SIZE];

    if (peer->uid != 0 && peer->uid != geteuid())
        return false;
    /* One that is outside our pid namespace is above us. */
    if (peer->pid == 0)
        return true;
    return process_read_cgroup(peer->pid, cgroup, sizeof(cgroup)) >= 0 &&
           (!cgroup_pod_uid(cgroup, pod) ||
            (process_read_pod_uid(getpid(), own_pod) && streq(pod, own_pod)));
}

static enum MHD_Result send_answer(struct client *client) {
    struct MHD_Response *response = must(MHD_create_response_from_buffer(
        strlen(client->answer), client->answer, MHD_RESPMEM_MUST_COPY));

    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, client->content_type);
    enum MHD_Result result = MHD_queue_response(client->connection, client->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result take_argument(void *body, enum MHD_ValueKind kind, const char *key,
                                     const char *value) {
    json_object_set_new(body, key, json_text(value ? value : ""));
    return MHD_YES;
}

static void refuse_at_exit(struct request *request, void *userdata) {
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
    if (!server->on_request) {
        refuse_at_exit(request, NULL);
        return;
    }
    MHD_get_connection_values(client->connection, MHD_GET_ARGUMENT_KIND, take_argument,
                              request->body);
    request->arrived_usec = now_usec();
    request->is_privileged = streq(request->method, "POST") && is_operator(&request->peer);
    client->state = CLIENT_WAITING;
    MHD_suspend_connection(client->connection);
    server->on_request(server->userdata);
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
        if (length && strtoull(length, NULL, 10) > BODY_MAX_BYTES)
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

static void on_connection(void *userdata, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code) {
    struct server *server = userdata;

    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (*context)
            client_remove(server, TAKE_PTR(*context));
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

/* The library does not see a caller hang up while its request waits. */
static bool is_waiting_hook(const struct client *client) {
    return client->state == CLIENT_WAITING && after_prefix(client->request.path, "/v1/jobs/") &&
           poll(&(struct pollfd){.fd = client->fd}, 1, 0) == 0;
}

/* Runners often share a user, so a user at its limit loses its oldest connection that is no hook's,
 * and not its newest. Root is limited only by its own count. */
static bool make_room(struct server *server, uid_t uid) {
    struct client *idle_of_user = NULL, *idle_of_anyone = NULL;
    size_t n_of_user = 0, n_of_anyone = 0;

    FOR_EACH(each, server->clients, server->n_clients) {
        struct client *client = *each;

        if (client->evicted)
            continue;
        n_of_anyone++;
        n_of_user += client->peer.uid == uid;
        if (is_waiting_hook(client))
            continue;
        idle_of_anyone = idle_of_anyone ? idle_of_anyone : client;
        idle_of_user = idle_of_user || client->peer.uid != uid ? idle_of_user : client;
    }
    if (n_of_user < CONNECTIONS_PER_USER_MAX && (n_of_anyone < CONNECTIONS_MAX || uid == 0))
        return true;

    struct client *victim = n_of_user >= CONNECTIONS_PER_USER_MAX ? idle_of_user : idle_of_anyone;
    if (!victim)
        return false;
    victim->evicted = true;
    if (victim->state == CLIENT_WAITING)
        request_refuse(&victim->request, HTTP_UNAVAILABLE, "too many connections");
    shutdown(victim->fd, SHUT_RDWR);
    return true;
}

static void admit(struct server *server, int fd) {
    static const char refusal[] =
        "HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Length: "
        "33\r\n\r\n{\"error\":\"too many connections\"}\n";
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        !make_room(server, peer.uid)) {
        send(fd, refusal, sizeof(refusal) - 1, MSG_NOSIGNAL);
        close(fd);
        return;
    }

    struct client *client = *ARRAY_APPEND(server->clients, server->n_clients) =
        xcalloc(1, sizeof(*client));
    client->fd = fd;
    client->peer = peer;
    /* The library closes the descriptor even when this fails. */
    if (MHD_add_connection(server->http, fd, &(struct sockaddr){.sa_family = AF_UNIX},
                           sizeof(struct sockaddr)) == MHD_YES)
        return;
    FOR_EACH(each, server->clients, server->n_clients)
        if (*each == client) {
            client_remove(server, client);
            return;
        }
}

static int on_accept_ready(sd_event_source *source, int listen_fd, uint32_t events,
                           void *userdata) {
    for (int i = 0; i < ACCEPTS_PER_WAKE; i++) {
        int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0)
            break;
        admit(userdata, fd);
    }
    return run_http(userdata);
}

void server_dispatch(struct server *server, void (*handle)(struct request *request, void *userdata),
                     void *userdata) {
    bool answered = false;

    FOR_EACH(client, server->clients, server->n_clients) {
        if ((*client)->state != CLIENT_WAITING)
            continue;
        handle(&(*client)->request, userdata);
        answered |= (*client)->state == CLIENT_ANSWERED;
    }
    if (answered)
        run_http(server);
}

DEFINE_CLEANUP(struct server *, server_free)

int server_new(sd_event *event, int fd, const char *made_path, void (*on_request)(void *userdata),
               void *userdata, struct server **ret) {
    _cleanup_(server_freep) struct server *server = xcalloc(1, sizeof(*server));

    *server = (struct server){.event = event,
                              .on_request = on_request,
                              .userdata = userdata,
                              .fd = fd,
                              .made_path = made_path ? xstrdup(made_path) : NULL};

    /* We accept connections ourselves, to count them by user. */
    server->http = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_http,
        server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_CONNECTION_TIMEOUT,
        IDLE_TIMEOUT_SEC, MHD_OPTION_CONNECTION_LIMIT, 2U * CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)(2 * HEADERS_MAX_BYTES), MHD_OPTION_END);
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
    server->on_request = NULL;
    if (server->http)
        server_dispatch(server, refuse_at_exit, NULL);
    sd_event_source_disable_unref(server->accept_source);
    sd_event_source_disable_unref(server->http_source);
    sd_event_source_disable_unref(server->timer);
    if (server->http)
        MHD_stop_daemon(server->http);
    while (server->n_clients > 0)
        client_remove(server, server->clients[0]);
    closep(&server->fd);
    free(server->clients);
    free(server->made_path);
    free(server);
}
