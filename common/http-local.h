/* Makes a blocking HTTP request over a Unix socket: to Docker, or to our own daemon.
 *
 * libcurl is not used here, because loading it takes longer than all the rest of a hook, and
 * because version 7.88 cannot be given a connection that is already open. */
#pragma once

#include "common/http-reply.h"

#define HTTP_TAR_TYPE "application/x-tar"

struct http_local_request {
    const char *method, *path;
    const char *json_body; /* may be NULL */
    uint64_t timeout_usec;
    size_t max_size;             /* of headers and body together */
    const struct text *tar_body; /* sent in place of json_body; may be NULL */
};

/* Returns the connected descriptor, or a negative errno. */
int http_local_connect(const char *socket_path, uint64_t timeout_usec);
/* Any reply is a success, whatever its status. -ETIMEDOUT and -EFBIG mean a limit was passed.
 * Returns 1 if the connection can take another request. */
int http_local_perform(int fd, const struct http_local_request *request, struct http_reply *ret);
