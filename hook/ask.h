/* A request to the daemon. */
#pragma once

#include "common/json.h"

enum {
    REPLY_DONE = 200,
    REPLY_WAITING = 202,
    REPLY_NOT_FOUND = 404,
    REPLY_UNAVAILABLE = 503,
};

/* POSTs `body`, or without one GETs. Returns the HTTP status, with the reply's object in *ret. */
int ask_daemon(const char *socket_path, const char *route, const json_t *body,
               uint64_t timeout_usec, json_t **ret);
