/* The hook's one kind of request, written by hand: loading libcurl would take longer than all
 * the rest of the hook. */
#pragma once

#include "common/json.h"

enum {
    REPLY_DONE = 200,
    REPLY_WAITING = 202,
    REPLY_NOT_FOUND = 404,
    REPLY_UNAVAILABLE = 503,
};

/* POSTs `body`, and returns the HTTP status, with the reply's object in *ret. */
int ask_daemon(const char *socket_path, const char *route, const json_t *body,
               uint64_t timeout_usec, json_t **ret);
/* Parses a whole HTTP reply likewise. */
int ask_parse_reply(const char *reply, json_t **ret);
