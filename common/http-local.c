#include "common/http-local.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/file.h"

int http_local_connect(const char *socket_path, uint64_t timeout_usec) {
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {(time_t)(timeout_usec / USEC_PER_SEC),
                              (suseconds_t)(timeout_usec % USEC_PER_SEC)};
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (fd < 0)
        return file_note_shortage(negative_errno());
    if (!COPY_STRING(address.sun_path, socket_path))
        return -ENAMETOOLONG;
    /* The send timeout also bounds the wait for room in a full backlog. */
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return errno == EAGAIN ? -ETIMEDOUT : negative_errno();
    return TAKE_FD(fd);
}

static struct text format_request(const struct http_local_request *request) {
    const struct text *tar = request->tar_body;
    const char *body = tar ? tar->data : request->json_body;
    size_t size = tar ? tar->length : strlen(body ?: "");
    struct text message = {0};

    text_addf(&message, "%s %s HTTP/1.1\r\nHost: localhost\r\n", request->method, request->path);
    if (body)
        text_addf(&message, "Content-Type: %s\r\n", tar ? HTTP_TAR_TYPE : "application/json");
    text_addf(&message, "Content-Length: %zu\r\n\r\n", size);
    text_add(&message, body ?: "", size);
    return message;
}

int http_local_perform(int fd, const struct http_local_request *request, struct http_reply *ret) {
    uint64_t deadline_usec = now_usec() + request->timeout_usec;
    _cleanup_text_ struct text message = format_request(request);
    _cleanup_text_ struct text received = {0};
    int r = -EAGAIN;

    /* A failed send is ignored, since a server that closed early may have left a refusal to read.
     */
    send(fd, message.data, message.length, MSG_NOSIGNAL);
    while (r == -EAGAIN) {
        char chunk[65536];

        r = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
                 (int)(usec_between(now_usec(), deadline_usec) / USEC_PER_MSEC));
        if (r <= 0)
            return r < 0 ? negative_errno() : -ETIMEDOUT;
        ssize_t length = read(fd, chunk, sizeof(chunk));

        text_add(&received, chunk, (size_t)MAX(length, 0));
        if (received.length > request->max_size)
            return -EFBIG;
        r = http_reply_parse(received.data, received.length, length <= 0, ret);
    }
    return r;
}
