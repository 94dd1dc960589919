#pragma once

#include "daemon/api/api.h"

/* For server_dispatch(), with a struct api. */
void routes_handle(struct request *request, void *api);
/* For a port that serves nothing else. */
void routes_handle_metrics(struct request *request, void *api);
