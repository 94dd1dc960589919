#include "common/http-reply.h"

#define BLANK_LINE "\r\n\r\n"

static bool header_is(const struct http_reply *reply, const char *name, const char *wanted) {
    char value[16];

    return http_reply_header(reply, name, value, sizeof(value)) && strcasecmp(value, wanted) == 0;
}

static int join_chunks(const char *at, const char *end, struct text *body) {
    if (end - at < 4 || memcmp(end - 4, BLANK_LINE, 4) != 0)
        return -EAGAIN;
    for (uint64_t size = 1; size > 0; at += size + 2) {
        const char *line_end = memmem(at, (size_t)(end - at), "\r\n", 2);
        if (!line_end)
            return -EAGAIN;

        _cleanup_free_ char *line = xstrndup(at, (size_t)(line_end - at));
        line[strcspn(line, "; ")] = '\0';
        if (parse_u64(line, 16, &size) < 0)
            return -EBADMSG;
        at = line_end + 2;
        if (size > INT32_MAX || size + 2 > (size_t)(end - at))
            return -EAGAIN;
        text_add(body, at, size);
    }
    return 0;
}

static int take_body(const char *at, const char *end, bool has_ended, struct http_reply *reply) {
    uint64_t size = (size_t)(end - at);
    char length[24];

    if (reply->status == 204 || reply->status == 304)
        return 0;
    if (header_is(reply, "Transfer-Encoding", "chunked"))
        return join_chunks(at, end, &reply->body);
    bool has_length = http_reply_header(reply, "Content-Length", length, sizeof(length));

    if (has_length && parse_u64(length, 10, &size) < 0)
        return -EBADMSG;
    if (has_length ? size > (size_t)(end - at) : !has_ended)
        return -EAGAIN;
    text_add(&reply->body, at, size);
    return 0;
}

int http_reply_parse(const char *data, size_t size, bool has_ended, struct http_reply *ret) {
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    const char *blank = memmem(data, size, BLANK_LINE, 4);

    if (!blank)
        return has_ended ? -ECONNRESET : -EAGAIN;
    text_add(&reply.headers, data, (size_t)(blank - data));
    const char *space = strchr(reply.headers.data, ' ');

    reply.status =
        space && after_prefix(reply.headers.data, "HTTP/1.") ? strtol(space, NULL, 10) : 0;
    if (reply.status < 200 || reply.status > 599)
        return -EBADMSG;
    int r = take_body(blank + 4, data + size, has_ended, &reply);
    if (r < 0)
        return r == -EAGAIN && has_ended ? -ECONNRESET : r;

    *ret = reply;
    reply = (struct http_reply){0};
    return !has_ended && after_prefix(ret->headers.data, "HTTP/1.1") &&
           !header_is(ret, "Connection", "close");
}

bool http_reply_header(const struct http_reply *reply, const char *name, char *buffer,
                       size_t size) {
    _cleanup_free_ char *headers = xstrdup(text_string(&reply->headers));

    for (char *rest = headers, *line; (line = strsep(&rest, "\n"));)
        if (strcasecmp(strsep(&line, ":"), name) == 0 && line)
            return copy_string(buffer, size, trim(line));
    return false;
}

void http_reply_done(struct http_reply *reply) {
    text_done(&reply->headers);
    text_done(&reply->body);
}
