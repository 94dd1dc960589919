/* Serves one gRPC method over HTTP/2. The reply is prepared in advance, so a call never waits for a
 * pass. A peer that is slow or sends too much is dropped, so that none can hold up the daemon. */
#pragma once

#include <systemd/sd-event.h>

#include "common/text.h"

struct grpc_server;

/* Takes over the listening descriptor. `reply` is the message, and may change between calls. */
int grpc_server_new(sd_event *event, int fd, const char *method, const struct text *reply,
                    struct grpc_server **ret);
void grpc_server_free(struct grpc_server *server);
/* When the method was last called; 0 if never. */
uint64_t grpc_server_called_usec(const struct grpc_server *server);
/* Takes over a connection. */
void grpc_server_adopt(struct grpc_server *server, int fd);
