/* An orchestrator tells one other system about the node. It has two halves. In the daemon, plan()
 * writes an order: what should be true in that system. In a child, apply() carries the order out,
 * and notes in a receipt what it has done there.
 *
 * Orders and receipts are structs that each orchestrator defines and describes by a table. With
 * those tables, reports.c notices a changed order, brings a receipt back from the child, and saves
 * it. It also does all the timing and retrying, so no orchestrator has any of its own. */
#pragma once

#include "clients/api.h"
#include "common/fields.h"
#include "config/settings.h"

struct reports;

enum plan {
    PLAN_OFF,  /* the orchestrator is not in use */
    PLAN_IDLE, /* it is in use, but has nothing to do now */
    PLAN_WORK, /* the order has been filled in */
};

/* What apply() reports besides its receipt. */
struct delivery {
    struct reports *reports;
    json_t *notes; /* lines for the journal, which the daemon logs when the child has ended */
    struct trouble trouble;
};

#define delivery_note(delivery, ...) \
    json_array_append_new((delivery)->notes, json_textf(__VA_ARGS__))

struct orchestrator {
    const char *name;
    uint64_t timeout_usec;
    uint64_t last_retry_usec; /* the longest pause between two tries */

    /* Two orders count as the same if this table writes them alike. */
    const struct field *order_fields;
    size_t order_size;
    /* This table has one row, whose key is the receipt's among the saved "remotes". */
    const struct field *receipt_fields;
    size_t receipt_size;

    /* Called on most passes, with a zeroed order. */
    enum plan (*plan)(struct reports *reports, const void *receipt, void *order);
    /* Optional: how long after a success the same order is carried out again. */
    uint64_t (*refresh_usec)(const struct settings *settings);
    /* Runs in a child, and must be safe to repeat. The receipt is saved whatever the result.
     * Returning -EINPROGRESS asks to be called again once that has happened. */
    int (*apply)(struct delivery *delivery, const void *order, void *receipt);
};

/* Each is defined in this folder as orchestrator_<symbol>. They plan in this sequence, and
 * Kubernetes needs the brake's plan. */
#define ORCHESTRATOR_LIST(ORCHESTRATOR) \
    ORCHESTRATOR(webhook)               \
    ORCHESTRATOR(github)                \
    ORCHESTRATOR(brake)                 \
    ORCHESTRATOR(lease)                 \
    ORCHESTRATOR(kubernetes)            \
    ORCHESTRATOR(events)                \
    ORCHESTRATOR(job_pods)              \
    ORCHESTRATOR(textfile)

#define ORCHESTRATOR_ENUMERATOR(symbol) ORCHESTRATOR_##symbol,
enum {
    ORCHESTRATOR_LIST(ORCHESTRATOR_ENUMERATOR) ORCHESTRATOR_COUNT
};
#undef ORCHESTRATOR_ENUMERATOR

#define ORCHESTRATOR_DECLARATION(symbol) extern const struct orchestrator orchestrator_##symbol;
ORCHESTRATOR_LIST(ORCHESTRATOR_DECLARATION)
#undef ORCHESTRATOR_DECLARATION
