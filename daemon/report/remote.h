/* An orchestrator that is somewhere else, and deals with the whole node at once. When it runs, its
 * retries and the saving of its receipt are the liaison's business, not its own. */
#pragma once

#include "clients/api.h"
#include "daemon/daemon.h"

/* What the child works on. */
struct mission {
    struct daemon *daemon;
    const json_t *order;
    json_t *receipt; /* what we have done there; saved, whatever the result */
    json_t *notes;   /* lines for the journal */
    struct trouble trouble;
};

void mission_note(struct mission *mission, const char *format, ...) _printf_(2, 3);

struct remote {
    const char *name;
    uint64_t timeout_usec, last_retry_usec;
    const char *unsaved; /* optional: a member of its receipt that is not worth a save */

    /* What should be so there, JSON's null if there is nothing to do, and NULL if it is off. Called
     * on most passes. An order that has been carried out is not carried out again until
     * refresh_usec() has passed. */
    json_t *(*plan)(struct daemon *daemon, const json_t *receipt);
    uint64_t (*refresh_usec)(const struct settings *settings); /* optional */
    /* In a child; idempotent. -EINPROGRESS asks to be called again once the receipt is saved. */
    int (*apply)(struct mission *mission);
};

/* The table. Each is defined in this folder as remote_<symbol>. */
#define REMOTE_LIST(REMOTE) \
    REMOTE(webhook)         \
    REMOTE(github)          \
    REMOTE(kubernetes)      \
    REMOTE(textfile)

#define REMOTE_ENUMERATOR(symbol) REMOTE_##symbol,
enum {
    REMOTE_LIST(REMOTE_ENUMERATOR) REMOTE_COUNT
};
#undef REMOTE_ENUMERATOR

#define REMOTE_DECLARATION(symbol) extern const struct remote remote_##symbol;
REMOTE_LIST(REMOTE_DECLARATION)
#undef REMOTE_DECLARATION
