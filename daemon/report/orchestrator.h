/* An orchestrator tells some other system about the whole node. When it runs, its retries and the
 * saving of its receipt are its channel's business, not its own. */
#pragma once

#include "clients/api.h"
#include "daemon/report/context.h"

/* What the child works on. */
struct delivery {
    struct reports *reports;
    const json_t *order;
    json_t *receipt; /* what we have done there; saved, whatever the result */
    json_t *notes;   /* lines for the journal */
    struct trouble trouble;
};

#define delivery_note(delivery, ...) \
    json_array_append_new((delivery)->notes, json_textf(__VA_ARGS__))

struct orchestrator {
    const char *name;
    uint64_t timeout_usec, last_retry_usec;

    /* What should be so there, JSON's null if there is nothing to do, and NULL if it is off. Called
     * on most passes. An order that has been carried out is not carried out again until
     * refresh_usec() has passed. */
    json_t *(*plan)(struct reports *reports, const json_t *receipt);
    uint64_t (*refresh_usec)(const struct settings *settings); /* optional */
    /* In a child; idempotent. -EINPROGRESS asks to be called again once the receipt is saved. */
    int (*apply)(struct delivery *delivery);
};

/* The table. Each is defined in this folder as orchestrator_<symbol>. */
#define ORCHESTRATOR_LIST(ORCHESTRATOR) \
    ORCHESTRATOR(webhook)               \
    ORCHESTRATOR(github)                \
    ORCHESTRATOR(brake)                 \
    ORCHESTRATOR(lease)                 \
    ORCHESTRATOR(kubernetes)            \
    ORCHESTRATOR(textfile)

#define ORCHESTRATOR_DECLARATION(symbol) extern const struct orchestrator orchestrator_##symbol;
ORCHESTRATOR_LIST(ORCHESTRATOR_DECLARATION)
#undef ORCHESTRATOR_DECLARATION
