/* Makes one blocking HTTP request with libcurl, which is loaded at the first request. In the daemon
 * only children call this, so its own process neither blocks nor maps libcurl. */
#pragma once

#include "common/http-reply.h"

struct http_request {
    const char *url;
    const char *json_body;      /* may be NULL */
    size_t body_size;           /* only for a body of another type, which may hold a NUL */
    const char *method;         /* by default POST with a body, and GET without */
    const char *const *headers; /* whole lines, the last followed by NULL; may be NULL */
    const char *content_type;   /* by default application/json */
    const char *proxy;          /* NULL for none, and empty for the environment's */
    const char *ca_file, *cert_file, *key_file;
    bool skip_verification;
    uint64_t timeout_usec;
    size_t max_size; /* of the reply's headers and body together */

    /* Optional, for a body that goes on coming. It is called whenever more has come, and may take
     * text off the front, which then no longer counts against max_size. It returns true to end the
     * request as a success. */
    bool (*on_body)(struct text *body, void *userdata);
    void *userdata;
};

/* Loads libcurl now, for a child that is about to lose sight of the host's libraries. */
int http_load(void);

/* Any reply is a success, whatever its status. -ETIMEDOUT and -EFBIG mean a limit was passed. */
int http_perform(const struct http_request *request, struct http_reply *ret);
/* Describes an error of http_perform(), which gives some errno values a meaning of its own. */
const char *http_error_text(int error);
/* Percent-encodes one part of a URL. */
char *http_escape(const char *string);
