/* The socket's routes. A handler is called on each pass until it has answered. */
#pragma once

#include "daemon/daemon.h"

void routes_handle(struct request *request, void *daemon);

typedef void route_handler(struct daemon *daemon, struct request *request);
route_handler handle_job_started, handle_job_completed, handle_wait;
route_handler handle_hold, handle_release, handle_restart, handle_clear, handle_ignore,
    handle_reload, handle_retire, handle_clean;

/* The runner that the request names, or NULL for none. Returns false, having answered, if there
 * is no such runner. */
bool request_find_runner(struct daemon *daemon, struct request *request, struct runner **ret);

/* A caller may wait in several short requests, so that it can tell a slow answer from a dead
 * daemon. It sends "patience_ms", gets 202 with the reason, and asks again with "waited_ms". */
uint64_t request_since_usec(const struct request *request);
void request_keep_waiting(struct daemon *daemon, struct request *request, const char *reason);

/* Returns false, and arranges another pass, until this long after the request's stage began. */
bool request_has_waited(struct daemon *daemon, const struct request *request, uint64_t usec);
void request_next_stage(struct daemon *daemon, struct request *request);
