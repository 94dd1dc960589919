/* Hands each request to the handler of its route, if the caller may use that route. */
#pragma once

#include "daemon/api/api.h"

/* For server_dispatch(), with a struct api. */
void routes_handle(struct request *request, void *api);
/* The same, for the TCP port that serves only /metrics. */
void routes_handle_metrics(struct request *request, void *api);
