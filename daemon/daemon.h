/* Wires the daemon's parts together: start-up, the order of a pass, and shutdown. */
#pragma once

#include "daemon/api/api.h"
#include "daemon/api/exporter.h"
#include "daemon/report/publisher.h"
#include "daemon/state/logbook.h"
#include "daemon/triggers/triggers.h"

struct daemon_options {
    const char *config_path, *socket_path, *state_dir, *sysroot;
    bool takes_over; /* from a daemon that runs already; see api/handover.h */
    char *const *argv;
};

struct daemon {
    struct daemon_options options;
    sd_event *event;
    char boot_id[BOOT_ID_SIZE];
    struct api parts;
    struct store *config_store;
    struct publisher *publisher;
    struct logbook *logbook;
    struct triggers *triggers;
    struct exporter exporter;
    struct health_socket health;
    struct server *server;
    bool has_announced;          /* has told systemd that it is ready */
    uint64_t stop_by_usec;       /* 0 until it is asked to stop */
    struct process_id successor; /* the daemon that has asked to take over, if any */
};

/* Runs until SIGTERM or SIGINT, and returns an exit status. */
int daemon_run(const struct daemon_options *options);
/* Resumes every listener that a crashed daemon left paused. */
int daemon_thaw(const struct daemon_options *options);

/* The steps of daemon_run(), for tests too. daemon_assemble() takes over the config and its
 * problem, and gives the stores no files. `state` may be NULL. */
int daemon_assemble(struct daemon *daemon, struct config *config, char *config_problem);
void daemon_load(struct daemon *daemon, const json_t *state);
void daemon_save(struct daemon *daemon);
void daemon_done(struct daemon *daemon);
