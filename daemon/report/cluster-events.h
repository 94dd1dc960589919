/* Posts Kubernetes Events about our Node or one of its pods. An Event only informs people, and the
 * API server drops it after an hour. So one that is refused is logged and not tried again, and
 * those that wait are not saved. */
#pragma once

#include "daemon/report/orchestrator.h"

struct cluster_event {
    const char *pod_namespace, *pod_name, *pod_uid; /* all NULL for an Event about the Node */
    bool is_good;
    const char *reason; /* one word in CamelCase */
    const char *message;
};

/* Posts the Event now, from an orchestrator's child. */
void cluster_event_post(struct delivery *delivery, const struct cluster_event *event);
/* Has the Event posted soon, from the daemon. Does nothing unless [kubernetes] is enabled. */
void cluster_event_queue(struct reports *reports, const struct cluster_event *event);
