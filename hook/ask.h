/* Sends one request to the daemon's socket and reads its reply, for the hook and the command line.
 */
#pragma once

#include "common/json.h"

enum {
    REPLY_DONE = 200,
    REPLY_WAITING = 202,
    REPLY_NOT_FOUND = 404,
    REPLY_UNAVAILABLE = 503,
};

/* Sends a POST with `body`, or a GET if that is NULL. Returns the HTTP status with the reply's
 * object in *ret, or a negative errno value. */
int ask_daemon(const char *socket_path, const char *route, const json_t *body,
               uint64_t timeout_usec, json_t **ret);
/* Says why ask_daemon() did not succeed, given what it returned. The text may point into `reply`.
 */
const char *ask_explain_failure(int status, const json_t *reply);
/* The reason in a reply with the status REPLY_WAITING, or NULL. */
char *ask_read_wait_reason(const json_t *reply);
