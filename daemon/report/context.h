/* The state that the files of this folder share, and the calls that only reports.c makes. */
#pragma once

#include "common/backoff.h"
#include "daemon/report/orchestrator.h"
#include "daemon/state/backlog.h"
#include "daemon/state/loader.h"
#include "daemon/state/recorder.h"

/* Keeps one orchestrator up to date. Only reports.c changes it. */
struct channel {
    const struct orchestrator *orchestrator;
    struct reports *reports;
    void *order, *receipt;
    json_t *written_order; /* the order as its table writes it; NULL if there is no work */
    uint64_t mark;         /* what must be saved before the order is carried out */
    struct task *task;
    bool is_on, is_due;
    struct backoff backoff; /* after a success, this gives the time of the refresh */
    uint64_t quiet_usec;    /* until when the other system wants no call at all */
    char *problem;          /* why the last try failed; or NULL */
    bool has_given_up;      /* the problem stays on show, though nothing will be tried again */
};

struct reports {
    struct node *node;
    struct world *world;
    const struct store *store;
    struct recorder *recorder;
    const struct loader *loader;
    bool is_leaving;   /* we are about to be removed from the node; a reload undoes this */
    bool awaits_brake; /* Kubernetes hears of no fault until the brake has been asked */

    struct channel channels[ORCHESTRATOR_COUNT];
    struct journal *journal;
    struct metric_set *counters;
    uint64_t outages_counted_usec; /* up to when the counters include the open outages */

    struct backlog events;        /* what the webhook has yet to take */
    size_t n_events_in_batch;     /* how many of the oldest the next child posts, at most */
    uint64_t events_mark;         /* the store's mark for the last event that was added */
    struct beliefs *will_believe; /* see webhook.c; NULL until verdicts have been queued */

    struct backlog cluster_events; /* the Kubernetes Events that have yet to be posted */
};

struct journal *journal_new(void);
void journal_free(struct journal *journal);
void journal_update(struct journal *journal, struct node *node);

enum event_kind {
    EVENT_JOB_STARTED,
    EVENT_JOB_COMPLETED,
    EVENT_VERDICT,
};

/* Queues an event with a copy of the job's record. Returns false if the webhook takes none. */
bool webhook_add_job(struct reports *reports, enum event_kind kind, const struct runner *runner,
                     const json_t *record);
/* Makes the next plan queue every verdict again that is neither delivered nor in the queue. */
void webhook_forget_verdicts(struct reports *reports);
