/* Has ARC remove the runner pods that are out of service and have no job. This is the last step of
 * the order in kubernetes.c, so that a pod's replacement already meets the taint. */
#pragma once

#include "common/string-list.h"
#include "daemon/report/orchestrator.h"
#include "model/world.h"

/* In the daemon: adds the UID of each pod that is to be removed. */
void idle_pods_list(const struct world *world, struct string_list *uids);
/* In the child: removes those pods. */
int idle_pods_remove(struct delivery *delivery, const struct string_list *uids);
