#include "common/grpc.h"

#include <arpa/inet.h>

#include "common/http.h"
#include "common/quantity.h"

/* The kubelet itself sends no more than this. */
#define REPLY_MAX_BYTES (16 * MIB)

bool grpc_is_one_message(const struct text *body) {
    uint32_t length;

    if (body->length < GRPC_PREFIX_BYTES || body->data[0] != 0)
        return false;
    memcpy(&length, body->data + 1, sizeof(length));
    return ntohl(length) == body->length - GRPC_PREFIX_BYTES;
}

int grpc_call(const char *socket_path, const char *method, uint64_t timeout_usec,
              struct text *ret) {
    _cleanup_free_ char *url = xasprintf("http://localhost%s", method);
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    char empty_message[GRPC_PREFIX_BYTES] = {0}, status[8];
    const struct http_request request = {
        .url = url,
        .http2_socket = socket_path,
        .binary_body = &(struct text){.data = empty_message, .length = sizeof(empty_message)},
        .content_type = GRPC_CONTENT_TYPE,
        .headers = (const char *const[]){"TE: trailers", NULL},
        .timeout_usec = timeout_usec,
        .max_size = REPLY_MAX_BYTES,
    };
    int r = http_perform(&request, &reply);

    if (r < 0)
        return r;
    /* The status comes in a trailer, which libcurl hands over like any other header. */
    if (!http_reply_header(&reply, "grpc-status", status, sizeof(status)) || !streq(status, "0"))
        return -EREMOTEIO;
    if (!grpc_is_one_message(&reply.body))
        return -EBADMSG;
    text_add(ret, reply.body.data + GRPC_PREFIX_BYTES, reply.body.length - GRPC_PREFIX_BYTES);
    return 0;
}
