/* A probe observes and never judges. Each runs in a child, so it may block for ever, and each reads
 * its facts afresh. This module is the table of probes, built from model/probe-list.h. */
#pragma once

#include "probes/facts.h"

struct probe {
    const char *name;
    enum per per;
    /* The number of rounds between samples. A probe with 0 is quick: it reads what a job can break,
     * in every round and every started hook. The others also run after each job. */
    unsigned rounds;
    bool as_runner;   /* runs as the runner's user, in the runner's mounts */
    bool tries_users; /* takes on each runner's identity in turn */
    bool alone;       /* gets its own child, and is done only when that has exited */
    bool background;  /* no hook asks or waits for it */
    bool idle_only;   /* rounds skip it while its runner or GPU has a job */
    bool of_engine;   /* runners that share an engine share its child, and its replies */
    bool discovers;   /* looks for runners, so a job's end does not run it */
    bool shapes;      /* its facts decide which subjects there are */
    bool touches_gpu; /* does not run while the node is paused */
    uint64_t after;   /* probes whose first result it waits for, and whose changes it follows */

    int (*observe)(const struct subject *subject, void *facts);
    /* Optional: how many bytes of the facts are in use, and a deadline other than the usual. */
    size_t (*used_size)(const void *facts);
    uint64_t (*timeout_usec)(const struct settings *settings);
};

static inline bool probe_asks_firmware(const struct probe *probe) {
    return probe->per == PER_GPU && probe->rounds > 0;
}

const struct probe *probe_get(enum probe_id id);
size_t probe_facts_size(enum probe_id id);
uint64_t probe_timeout_usec(const struct probe *probe, const struct settings *settings);

#define PROBE_DECLARATION(symbol, facts) extern const struct probe probe_##symbol;
PROBE_LIST(PROBE_DECLARATION)
#undef PROBE_DECLARATION

/* Defines TYPE_size(), a probe's used_size for facts that end in `array`, of which `counter` items
 * are used. */
#define DEFINE_USED_SIZE(type, array, counter)                                          \
    static size_t type##_size(const void *facts) {                                      \
        const struct type *typed = facts;                                               \
        return offsetof(struct type, array) +                                           \
               MIN(typed->counter, ELEMENTSOF(typed->array)) * sizeof(typed->array[0]); \
    }
