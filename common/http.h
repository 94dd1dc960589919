/* One blocking HTTP request over the network. In the daemon, only children call it. */
#pragma once

#include "common/http-reply.h"

struct http_request {
    const char *url;
    const char *json_body;      /* may be NULL */
    const char *method;         /* by default POST with a body, and GET without */
    const char *const *headers; /* whole lines, the last followed by NULL; may be NULL */
    const char *content_type;   /* by default application/json */
    const char *proxy;          /* NULL for none, and empty for the environment's */
    const char *ca_file, *cert_file, *key_file;
    bool skip_verification;
    uint64_t timeout_usec;
    size_t max_size; /* of headers and body together */
};

/* Loads libcurl ahead of its first use. */
int http_load(void);

/* Any reply is a success, whatever its status. -ETIMEDOUT and -EFBIG mean a limit was passed. */
int http_perform(const struct http_request *request, struct http_reply *ret);
/* Like error_text(), with the meanings that http_perform() gives some. */
const char *http_error_text(int error);
/* Percent-encodes one part of a URL. */
char *http_escape(const char *string);
