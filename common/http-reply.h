/* An HTTP reply, as both of our clients return it. The parser is for the client that does without
 * libcurl. It does no I/O, so it can be fuzzed alone. */
#pragma once

#include "common/text.h"

struct http_reply {
    long status;
    struct text headers;
    struct text body;
};

/* Parses what has been received so far. `has_ended` says that the peer will send no more. Returns
 * -EAGAIN if the reply is incomplete, and 1 if the connection can take another request. */
int http_reply_parse(const char *data, size_t size, bool has_ended, struct http_reply *ret);
/* Copies the first header of that name. Returns false if there is none, or it does not fit. */
bool http_reply_header(const struct http_reply *reply, const char *name, char *buffer, size_t size);
void http_reply_done(struct http_reply *reply);
