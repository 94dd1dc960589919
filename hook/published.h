/* What the daemon has published for when it cannot be asked. daemon/report/publisher.h writes it.
 */
#pragma once

#include "common/json.h"

/* Of the daemon at that socket; or NULL. */
json_t *published_read(const char *socket_path);

/* The entry of the runner whose job calls, or NULL. */
json_t *published_find_own_runner(const json_t *published);
/* The name of the runner that a gate or a loop means; empty for the whole node. `name` may be NULL.
 */
const char *published_resolve_name(const json_t *published, const char *name, bool is_gate);
/* Why that runner, or the node, is out for a hold or a latch; NULL if it is not. */
const char *published_find_obstacle(const json_t *published, const char *name);
