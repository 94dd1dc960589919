/* Private to reconciling: what is wanted for one runner, and what has been done about it. */
#pragma once

#include "daemon/service/orchestrator.h"
#include "daemon/service/reconcile.h"

/* The table of orchestrators. */
#define ORCHESTRATOR_LIST &orchestrator_local
enum {
    ORCHESTRATOR_LOCAL,
    ORCHESTRATOR_COUNT
};

/* One orchestrator's dealings with one runner. */
struct dealing {
    const struct orchestrator *orchestrator;
    struct service *service;
    struct receipt receipt;
    struct receipt receipt_before; /* in case the action is dropped before it starts */
    enum action action, last_action;
    struct process_id planned_for; /* the listener of that moment */
    bool turned_away;              /* at the gate, while the action ran */
    struct task *task;             /* NULL until the intent has been saved */
    uint64_t planned_usec, finished_usec, retry_usec;
    unsigned n_attempts;
    int error;
};

struct service {
    struct daemon *daemon;
    char name[RUNNER_NAME_SIZE];
    char directory[PATH_SIZE];
    struct desired desired;
    struct dealing dealings[ORCHESTRATOR_COUNT];

    uint64_t out_since_wall_usec;
    struct process_id restart_of; /* the listener that is to be replaced */
    uint64_t last_change;         /* for which it was restarted unasked */
    bool in_loop;                 /* a run.sh loop has waited for it */
    bool docker_seen;
    bool held_out;
    uint64_t expect_until_usec, next_look_usec;
};

/* Finds or makes the record. */
struct service *service_get(struct daemon *daemon, const char *name);

static inline struct receipt *service_local(struct service *service) {
    return &service->dealings[ORCHESTRATOR_LOCAL].receipt;
}
