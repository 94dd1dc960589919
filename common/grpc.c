#include "common/grpc.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/http-local.h"
#include "common/quantity.h"

/* The kubelet itself sends no more than this. */
#define REPLY_MAX_BYTES (16 * MIB)

DEFINE_CLEANUP(nghttp2_session *, nghttp2_session_del)
DEFINE_CLEANUP(nghttp2_session_callbacks *, nghttp2_session_callbacks_del)

struct call {
    struct text body;
    bool has_succeeded, has_ended;
};

static void call_done(struct call *call) {
    text_done(&call->body);
}

static ssize_t give_empty_message(nghttp2_session *session, int32_t stream, uint8_t *buffer,
                                  size_t size, uint32_t *flags, nghttp2_data_source *source,
                                  void *userdata) {
    if (size < GRPC_PREFIX_BYTES)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    memset(buffer, 0, GRPC_PREFIX_BYTES);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    return GRPC_PREFIX_BYTES;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *userdata) {
    if (streq((const char *)name, "grpc-status"))
        ((struct call *)userdata)->has_succeeded = streq((const char *)value, "0");
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *userdata) {
    text_add(&((struct call *)userdata)->body, (const char *)data, size);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *userdata) {
    ((struct call *)userdata)->has_ended = true;
    return 0;
}

/* Sends all that nghttp2 has queued, then waits for one read and hands it to nghttp2. */
static int exchange(nghttp2_session *session, int fd, uint64_t deadline_usec) {
    int wait_msec = (int)(usec_between(now_usec(), deadline_usec) / USEC_PER_MSEC);
    uint8_t buffer[16384];
    const uint8_t *out;

    for (ssize_t size; (size = nghttp2_session_mem_send(session, &out)) != 0;)
        if (size < 0 || send(fd, out, (size_t)size, MSG_NOSIGNAL) != size)
            return -ECONNRESET;
    if (wait_msec == 0 || poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, wait_msec) <= 0)
        return -ETIMEDOUT;

    ssize_t size = read(fd, buffer, sizeof(buffer));
    if (size <= 0)
        return -ECONNRESET;
    return nghttp2_session_mem_recv(session, buffer, (size_t)size) < 0 ? -EBADMSG : 0;
}

bool grpc_is_one_message(const struct text *body) {
    uint32_t length;

    if (body->length < GRPC_PREFIX_BYTES || body->data[0] != 0)
        return false;
    memcpy(&length, body->data + 1, sizeof(length));
    return ntohl(length) == body->length - GRPC_PREFIX_BYTES;
}

static int take_message(const struct call *call, struct text *ret) {
    if (!call->has_succeeded)
        return -EREMOTEIO;
    if (!grpc_is_one_message(&call->body))
        return -EBADMSG;
    text_add(ret, call->body.data + GRPC_PREFIX_BYTES, call->body.length - GRPC_PREFIX_BYTES);
    return 0;
}

int grpc_call(const char *socket_path, const char *method, uint64_t timeout_usec,
              struct text *ret) {
    const nghttp2_nv headers[] = {
        GRPC_HEADER(":method", "POST"), GRPC_HEADER(":scheme", "http"),
        GRPC_HEADER(":path", method),   GRPC_HEADER(":authority", "localhost"),
        GRPC_HEADER("te", "trailers"),  GRPC_HEADER("content-type", GRPC_CONTENT_TYPE),
    };
    uint64_t deadline_usec = now_usec() + timeout_usec;
    _cleanup_(nghttp2_session_callbacks_delp) nghttp2_session_callbacks *callbacks = NULL;
    _cleanup_(nghttp2_session_delp) nghttp2_session *session = NULL;
    _cleanup_(call_done) struct call call = {0};
    _cleanup_close_ int fd = http_local_connect(socket_path, timeout_usec);

    if (fd < 0)
        return fd;
    if (nghttp2_session_callbacks_new(&callbacks) < 0)
        return -ENOMEM;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    if (nghttp2_session_client_new(&session, callbacks, &call) < 0 ||
        nghttp2_submit_settings(session, 0, NULL, 0) < 0 ||
        nghttp2_submit_request(session, NULL, headers, ELEMENTSOF(headers),
                               &(nghttp2_data_provider){.read_callback = give_empty_message},
                               NULL) < 0)
        return -ENOMEM;

    int r = 0;
    while (r == 0 && !call.has_ended)
        r = call.body.length > REPLY_MAX_BYTES ? -EFBIG : exchange(session, fd, deadline_usec);
    return r ?: take_message(&call, ret);
}
