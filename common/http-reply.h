/* An HTTP reply, and how it is framed. */
#pragma once

#include "common/text.h"

struct http_reply {
    long status;
    struct text headers;
    struct text body;
};

/* Parses what has been received so far. -EAGAIN if more must come. `has_ended` says that no more
 * will. Returns 1 if the connection can take another request. */
int http_reply_parse(const char *data, size_t size, bool has_ended, struct http_reply *ret);
bool http_reply_header(const struct http_reply *reply, const char *name, char *buffer, size_t size);
void http_reply_done(struct http_reply *reply);
