/* Private to report/: what its files share. */
#pragma once

#include "daemon/state/backlog.h"
#include "daemon/state/loader.h"
#include "daemon/state/recorder.h"

struct reports {
    struct node *node;
    const struct store *store;
    struct recorder *recorder;
    const struct loader *loader;
    bool leaving;      /* we are to be removed; until the next reload */
    bool awaits_brake; /* so Kubernetes is not told of a fault yet */

    json_t *counters; /* see metrics.c */
    uint64_t outages_counted_usec;

    struct backlog events; /* see events.h */
    uint64_t events_mark;  /* of the last that was added */
    json_t *queued_verdicts;

    struct channel *channels;
    json_t *troubles; /* for each orchestrator in use, by name: why it fails, or null */

    /* See journal.c. */
    json_t *logged_findings, *logged_verdicts;
    uint64_t trouble_quiet_usec;
    char *status_line;
};
