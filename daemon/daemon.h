#pragma once

#include "daemon/api/exporter.h"
#include "daemon/api/server.h"
#include "daemon/cleanup/cleaner.h"
#include "daemon/report/publisher.h"
#include "daemon/service/recovery.h"
#include "daemon/state/recorder.h"
#include "daemon/state/store.h"
#include "node/node.h"

struct daemon_options {
    const char *config_path, *socket_path, *state_dir, *sysroot;
};

struct daemon {
    struct daemon_options options;
    sd_event *event;
    struct node *node;
    struct server *server;
    struct store store;
    struct publisher publisher;
    char boot_id[BOOT_ID_SIZE];
    uint64_t started_usec;
    bool ready;
    bool leaving;          /* it is to be removed; until the next reload */
    uint64_t stop_by_usec; /* 0 until it is asked to stop */
    char *config_problem;  /* why the last reload failed */

    struct job *jobs;
    size_t n_jobs;
    struct exit_watch **watches;
    size_t n_watches;
    struct service **services;
    size_t n_services;
    uint64_t services_reshape; /* the one that their runners date from */
    struct sweep **sweeps;
    size_t n_sweeps;
    json_t *image_book, *image_origins;
    struct cleaner cleaner;
    struct recorder recorder;
    struct recovery recovery;
    json_t *outages; /* those that go on, by runner */
    uint64_t outages_counted_usec;
    struct liaison *liaisons;
    json_t *events, *queued_verdicts;
    uint64_t n_events;
    json_t *counters;
    struct exporter exporter;

    json_t *logged_findings, *logged_verdicts;
    uint64_t trouble_quiet_usec;
    char *status_line;
};

/* Runs until SIGTERM or SIGINT, and returns an exit status. */
int daemon_run(const struct daemon_options *options);
/* Lets every listener go on that a daemon left paused. */
int daemon_thaw(const struct daemon_options *options);

/* On failure, the old settings stay and daemon->config_problem says why. */
int daemon_reload(struct daemon *daemon);
void daemon_done(struct daemon *daemon);

/* `state` may be NULL. */
void daemon_load(struct daemon *daemon, const json_t *state);
/* Hands the present state to the store. */
void daemon_save(struct daemon *daemon);
/* For server_new(). */
void daemon_on_request(void *daemon);
