/* What another config, or another mode, would do. A child works that out on its copy of the node,
 * so the daemon's own findings, latches and counters stay as they are. */
#pragma once

#include "daemon/api/request.h"

struct preview *preview_new(struct node *node, struct cleanup *cleanup);
void preview_free(struct preview *preview);

route_handler handle_preview;
