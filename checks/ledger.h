/* The checks' only memory. A check notes a value under a name, and asks how it has moved. Only the
 * ledger knows of the time, reboots, counters that start over, and saving. */
#pragma once

#include "common/json.h"
#include "probes/facts.h"

#define LEDGER_MARKS 16

struct ledger {
    struct moment now;
    const char *check; /* the check that is being called */
    bool changed;      /* something that is saved has changed */
    size_t count;
    size_t last_found; /* the index at which the next search begins */
    struct ledger_entry {
        char *key; /* check, subject and name */
        uint64_t digest;
        bool outlives_boot;
        bool has_moved;
        uint64_t baseline, best;
        uint64_t count; /* saved, so that `clear` can forgive it before the next sample */
        char *text, *earlier_text;
        uint64_t text_changed_wall_usec;

        /* The members below are not saved. */
        bool has_value;
        uint64_t value, value_changed_usec;
        size_t n_marks;
        struct {
            uint64_t usec, value; /* the value just before that time */
        } marks[LEDGER_MARKS];
    } * entries;
};

/* How far a counter has risen since the driver was loaded, or since `clear`. */
uint64_t ledger_since_cleared(const struct subject *subject, const char *name, uint64_t value);
/* How far a counter has risen within the window, while we watched. */
uint64_t ledger_within(const struct subject *subject, const char *name, uint64_t value,
                       uint64_t window_usec);
/* The highest value since boot, or ever; `clear` forgets both. */
uint64_t ledger_best(const struct subject *subject, const char *name, uint64_t value);
uint64_t ledger_best_ever(const struct subject *subject, const char *name, uint64_t value);
/* Every bit that has been set since boot, or ever; `clear` forgets both. */
uint64_t ledger_seen(const struct subject *subject, const char *name, uint64_t bits);
uint64_t ledger_seen_ever(const struct subject *subject, const char *name, uint64_t bits);
/* Forgets one highest value or set of bits, as `clear` would. */
void ledger_forget(const struct subject *subject, const char *name);
/* For how long, up to the sample's time, a value has stood still. USEC_NEVER if it has not moved
 * since boot. */
uint64_t ledger_stalled_usec(const struct subject *subject, const char *name, uint64_t value,
                             uint64_t sampled_usec);
/* Notes a text, and returns what it was before if it changed within the window; else NULL. The note
 * outlives a reboot. */
const char *ledger_replaced(const struct subject *subject, const char *name, const char *text,
                            uint64_t window_usec);

/* The text that ledger_replaced() was last given, or "". */
const char *ledger_recall(const struct subject *subject, const char *name);

/* Forgives what one check has noted so far, or every check if `check` is NULL. */
void ledger_clear(struct ledger *ledger, const char *check, const char *gpu);
/* Drops all that one check has noted of subjects that are no runner of this world. */
void ledger_forget_gone_runners(struct ledger *ledger, const char *check,
                                const struct world *world);
json_t *ledger_save(const struct ledger *ledger);
void ledger_load(struct ledger *ledger, const json_t *saved, bool same_boot);
void ledger_done(struct ledger *ledger);
