/* The parts of the daemon that the socket's routes reach. The daemon owns them all. */
#pragma once

#include "daemon/api/health-socket.h"
#include "daemon/api/server.h"
#include "daemon/cleanup/cleanup.h"
#include "daemon/cleanup/handback.h"
#include "daemon/jobs/jobs.h"
#include "daemon/repair/recovery.h"
#include "daemon/report/reports.h"
#include "daemon/state/evidence.h"

struct api {
    struct node *node;
    struct store *store, *public_store;
    struct loader *loader;
    struct recorder *recorder;
    struct evidence *evidence;
    struct jobs *jobs;
    struct cleanup *cleanup;
    struct handbacks *handbacks;
    struct recovery *recovery;
    struct reports *reports;
    struct node_requests *node_requests;
    struct exporter *exporter;
    struct health_socket *health;
    struct inquiry preview, history;
};
