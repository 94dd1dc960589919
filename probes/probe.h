/* A probe observes and never judges. It runs in a child, and may block for ever. */
#pragma once

#include "probes/facts.h"

struct probe {
    const char *name;
    enum per per;
    /* 0 for what a job can break, which every round and every started hook measures.
     * Otherwise the number of rounds between samples; these also run after each job. */
    unsigned rounds;
    bool as_runner;   /* with the runner's identity, through its mounts */
    bool tries_users; /* with each runner's identity in turn */
    bool alone;       /* in a child of its own, and done only once that has exited */
    bool background;  /* no hook asks or waits for it */
    bool idle_only;   /* rounds pass it over while its runner or GPU has a job */
    bool of_engine;   /* runners that share an engine share its child, and its replies */
    bool discovers;   /* it looks for runners, so the end of a job is no reason to run it */
    bool shapes;      /* its facts decide which subjects there are */
    bool touches_gpu; /* so it rests while the node is held */
    uint64_t after;   /* probes whose first result it waits for, and whose changes it follows */

    int (*observe)(const struct subject *subject, void *facts);
    /* Optional: how much of the facts is used, and a deadline other than the usual. */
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

/* Defines used_size() for facts that end in `array`, of which `counter` items are used. */
#define DEFINE_USED_SIZE(type, array, counter)                                          \
    static size_t used_size(const void *facts) {                                        \
        const struct type *typed = facts;                                               \
        return offsetof(struct type, array) +                                           \
               MIN(typed->counter, ELEMENTSOF(typed->array)) * sizeof(typed->array[0]); \
    }
