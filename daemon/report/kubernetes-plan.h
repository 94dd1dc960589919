/* What Kubernetes should be told. */
#pragma once

#include "daemon/report/orchestrator.h"

json_t *kubernetes_plan(struct reports *reports, const json_t *receipt);
/* Why a runner or, with NULL, the node is as it is. */
char *kubernetes_explain(const struct node *node, const struct runner *runner);
