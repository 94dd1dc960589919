#include "cli/hook/ask.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/file.h"
#include "common/units.h"

#define REPLY_MAX_BYTES MIB

static int connect_to(const char *path, uint64_t timeout_usec) {
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {(time_t)(timeout_usec / USEC_PER_SEC),
                              (suseconds_t)(timeout_usec % USEC_PER_SEC)};
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!COPY_STRING(address.sun_path, path))
        return -ENAMETOOLONG;
    /* The send timeout also bounds the wait for room in a full backlog. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return errno == EAGAIN ? -ETIMEDOUT : negative_errno();
    return TAKE_FD(fd);
}

/* The daemon ends its JSON with a newline, and has none inside it. */
static bool is_whole(const struct text *reply) {
    return ends_with(text_string(reply), "}\n");
}

static int receive(int fd, uint64_t deadline_usec, struct text *reply) {
    while (!is_whole(reply)) {
        char chunk[16384];
        int r = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1,
                     (int)(usec_between(now_usec(), deadline_usec) / USEC_PER_MSEC));

        if (r <= 0)
            return r < 0 ? negative_errno() : -ETIMEDOUT;

        ssize_t length = read(fd, chunk, sizeof(chunk));
        if (length <= 0)
            return reply->length > 0 ? 0 : -ECONNRESET;
        if (reply->length + (size_t)length > REPLY_MAX_BYTES)
            return -EFBIG;
        text_add(reply, chunk, (size_t)length);
    }
    return 0;
}

int ask_parse_reply(const char *reply, json_t **ret) {
    const char *status = after_prefix(reply, "HTTP/1.") ? strchr(reply, ' ') : NULL,
               *body = strstr(reply, "\r\n\r\n");
    _cleanup_json_ json_t *object = status && body ? json_loads(body, 0, NULL) : NULL;
    long code = object ? strtol(status, NULL, 10) : 0;

    if (!json_is_object(object) || code < 100 || code > 599)
        return -EBADMSG;
    *ret = TAKE_PTR(object);
    return (int)code;
}

int ask_daemon(const char *socket_path, const char *route, const json_t *body,
               uint64_t timeout_usec, json_t **ret) {
    uint64_t deadline_usec = now_usec() + timeout_usec;
    _cleanup_free_ char *content = must(json_dumps(body, JSON_COMPACT));
    _cleanup_free_ char *request =
        xasprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: "
                  "application/json\r\nContent-Length: %zu\r\n\r\n%s",
                  route, strlen(content), content);
    _cleanup_close_ int fd = connect_to(socket_path, timeout_usec);
    _cleanup_text_ struct text reply = {0};

    if (fd < 0)
        return fd;
    /* If this fails, a refusal may still be there to read. */
    send(fd, request, strlen(request), MSG_NOSIGNAL);

    int r = receive(fd, deadline_usec, &reply);
    return r < 0 ? r : ask_parse_reply(text_string(&reply), ret);
}
