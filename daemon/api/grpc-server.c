#include "daemon/api/grpc-server.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include "common/alloc.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/grpc.h"
#include "common/timer.h"

/* The plugin makes a new connection for each call, which takes some 200 bytes. */
#define CONNECTIONS_MAX 16
#define RECEIVED_MAX_BYTES 16384
#define PATIENCE_USEC (2 * USEC_PER_SEC)
#define STATUS_UNIMPLEMENTED "12"
#define STATUS_INVALID_ARGUMENT "3"

struct connection {
    struct grpc_server *server;
    nghttp2_session *session;
    sd_event_source *source, *timer;
    int fd;
    size_t n_received;
    /* The rest describes the current call. A connection may have only one at a time. */
    bool is_known_method;
    struct text request, reply;
    size_t n_sent;
};

struct grpc_server {
    const char *method;
    const struct text *reply;
    uint64_t called_usec;
    sd_event_source *source;
    struct connection *connections[CONNECTIONS_MAX];
    size_t n_accepted;
};

static void drop(struct connection *connection) {
    if (!connection)
        return;
    FOR_EACH(slot, connection->server->connections, CONNECTIONS_MAX)
        *slot = *slot == connection ? NULL : *slot;
    nghttp2_session_del(connection->session);
    sd_event_source_disable_unref(connection->source);
    sd_event_source_disable_unref(connection->timer);
    close(connection->fd);
    text_done(&connection->request);
    text_done(&connection->reply);
    free(connection);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *userdata) {
    struct connection *connection = userdata;

    if (streq((const char *)name, ":path")) {
        connection->is_known_method = streq((const char *)value, connection->server->method);
        text_done(&connection->request);
    }
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *userdata) {
    text_add(&((struct connection *)userdata)->request, (const char *)data, size);
    return 0;
}

static ssize_t give_reply(nghttp2_session *session, int32_t stream, uint8_t *buffer, size_t size,
                          uint32_t *flags, nghttp2_data_source *source, void *userdata) {
    struct connection *connection = userdata;

    size = MIN(size, connection->reply.length - connection->n_sent);
    memcpy(buffer, connection->reply.data + connection->n_sent, size);
    connection->n_sent += size;
    if (connection->n_sent == connection->reply.length) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(session, stream, (nghttp2_nv[]){GRPC_HEADER("grpc-status", "0")}, 1);
    }
    return (ssize_t)size;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
    struct connection *connection = userdata;
    const struct text *message = connection->server->reply;
    const nghttp2_nv headers[] = {
        GRPC_HEADER(":status", "200"), GRPC_HEADER("content-type", GRPC_CONTENT_TYPE),
        GRPC_HEADER("grpc-status",
                    connection->is_known_method ? STATUS_INVALID_ARGUMENT : STATUS_UNIMPLEMENTED)};

    if ((frame->hd.type != NGHTTP2_DATA && frame->hd.type != NGHTTP2_HEADERS) ||
        !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    if (!connection->is_known_method || !grpc_is_one_message(&connection->request))
        return nghttp2_submit_response(session, frame->hd.stream_id, headers, ELEMENTSOF(headers),
                                       NULL);

    text_done(&connection->reply);
    text_add(&connection->reply, "", 1);
    text_add(&connection->reply, (const char *)&(uint32_t){htonl((uint32_t)message->length)},
             sizeof(uint32_t));
    text_add(&connection->reply, text_string(message), message->length);
    connection->n_sent = 0;
    connection->server->called_usec = now_usec();
    return nghttp2_submit_response(session, frame->hd.stream_id, headers, ELEMENTSOF(headers) - 1,
                                   &(nghttp2_data_provider){.read_callback = give_reply});
}

/* All that we say fits in the socket's buffer, so a short write means that the peer is not reading.
 */
static bool flush(struct connection *connection) {
    const uint8_t *data;

    for (ssize_t size; (size = nghttp2_session_mem_send(connection->session, &data)) != 0;)
        if (size < 0 || send(connection->fd, data, (size_t)size, MSG_NOSIGNAL) != size)
            return false;
    return nghttp2_session_want_read(connection->session);
}

static int on_readable(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    struct connection *connection = userdata;
    uint8_t buffer[4096];
    ssize_t size = read(fd, buffer, sizeof(buffer));

    if (size < 0 && errno == EAGAIN)
        return 0;
    connection->n_received += (size_t)MAX(size, 0);
    if (size <= 0 || connection->n_received > RECEIVED_MAX_BYTES ||
        nghttp2_session_mem_recv(connection->session, buffer, (size_t)size) < 0 ||
        !flush(connection))
        drop(connection);
    return 0;
}

static int on_timeout(sd_event_source *source, uint64_t usec, void *userdata) {
    drop(userdata);
    return 0;
}

static int open_session(struct connection *connection) {
    nghttp2_session_callbacks *callbacks;

    if (nghttp2_session_callbacks_new(&callbacks) < 0)
        return -ENOMEM;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    int r = nghttp2_session_server_new(&connection->session, callbacks, connection);
    nghttp2_session_callbacks_del(callbacks);
    return r
               ?: nghttp2_submit_settings(
                      connection->session, 0,
                      &(nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 1}, 1);
}

/* The oldest connection makes room, so that stalled ones cannot keep the plugin out. */
void grpc_server_adopt(struct grpc_server *server, int fd) {
    struct connection **slot = &server->connections[server->n_accepted++ % CONNECTIONS_MAX];
    sd_event *event = sd_event_source_get_event(server->source);

    drop(*slot);
    struct connection *connection = *slot =
        xmemdup(&(struct connection){.server = server, .fd = fd}, sizeof(*connection));
    if (open_session(connection) < 0 || !flush(connection) ||
        sd_event_add_io(event, &connection->source, fd, EPOLLIN, on_readable, connection) < 0 ||
        timer_set(event, &connection->timer, now_usec() + PATIENCE_USEC, on_timeout, connection) <
            0)
        drop(connection);
}

static int on_connection(sd_event_source *source, int listening_fd, uint32_t events,
                         void *userdata) {
    int fd = accept4(listening_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd >= 0)
        grpc_server_adopt(userdata, fd);
    return 0;
}

int grpc_server_new(sd_event *event, int fd, const char *method, const struct text *reply,
                    struct grpc_server **ret) {
    _cleanup_free_ struct grpc_server *server =
        xmemdup(&(struct grpc_server){.method = method, .reply = reply}, sizeof(*server));
    int r = sd_event_add_io(event, &server->source, fd, EPOLLIN, on_connection, server);

    if (r < 0) {
        close(fd);
        return r;
    }
    sd_event_source_set_io_fd_own(server->source, true);
    *ret = TAKE_PTR(server);
    return 0;
}

void grpc_server_free(struct grpc_server *server) {
    if (!server)
        return;
    FOR_EACH(slot, server->connections, CONNECTIONS_MAX)
        drop(*slot);
    sd_event_source_disable_unref(server->source);
    free(server);
}

uint64_t grpc_server_called_usec(const struct grpc_server *server) {
    return server->called_usec;
}
