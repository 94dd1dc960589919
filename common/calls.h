/* What `runner-health-hook` and the daemon say to each other while a runner or a job waits. Both
 * ends use these tables, so they cannot disagree about a key. docs/api.md describes the routes. */
#pragma once

#include "common/fields.h"

/* A caller may wait in several short requests, so that it can tell a slow answer from a dead
 * daemon. When its patience is up it gets a 202 with a `struct wait_notice`, and asks again. */
struct patience {
    uint64_t patience_msec; /* 0 waits for the answer however long it takes */
    uint64_t waited_msec;   /* spent in the caller's earlier requests */
};
extern const struct field patience_fields[];

struct wait_notice {
    char *reason; /* NULL while the daemon is only measuring */
};
extern const struct field wait_notice_fields[];

/* The request to /v1/wait, apart from its patience and its runner. */
struct wait_request {
    bool is_gate;      /* the caller is a unit's ExecCondition=, which must not wait for a cure */
    bool runs_as_root; /* the caller has RUNNER_ALLOW_RUNASROOT set */
};
extern const struct field wait_request_fields[];

struct wait_reply {
    bool proceed;
    char *verdict;
    char *cause;   /* why the runner may not start */
    json_t *files; /* for a pod, the content of each file in /etc/podinfo */
};
extern const struct field wait_reply_fields[];
