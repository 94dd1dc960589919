/* Docker's event stream, which ends the moment that its engine stops or dies. Its connection is one
 * that a probe has made as the runner's user, and so cannot wake an engine that is stopped. */
#pragma once

#include "daemon/triggers/trigger.h"

#define ENGINE_PROBES (PROBE_BIT(docker_ping) | PROBE_BIT(docker_info))

struct engine_triggers {
    struct node *node;
    struct engine_stream **streams;
    size_t count;
};

void engine_triggers_update(struct engine_triggers *engines);
void engine_triggers_done(struct engine_triggers *engines);
