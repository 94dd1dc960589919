/* The socket's routes, and the parts of the daemon that they reach. */
#pragma once

#include "daemon/api/health-socket.h"
#include "daemon/api/server.h"
#include "daemon/cleanup/cleanup.h"
#include "daemon/cleanup/repair.h"
#include "daemon/jobs/jobs.h"
#include "daemon/report/reports.h"
#include "daemon/service/recovery.h"

struct api {
    struct node *node;
    struct store *store, *public_store;
    struct loader *loader;
    struct recorder *recorder;
    struct jobs *jobs;
    struct cleanup *cleanup;
    struct repairs *repairs;
    struct recovery *recovery;
    struct reports *reports;
    struct exporter *exporter;
    struct health_socket *health;
    struct inquiry preview, history;
};

/* It is called on each pass until it has answered. Each thing that it waits for is a question that
 * stays answered, or else a stage of the request. */
typedef void route_handler(struct api *api, struct request *request);
