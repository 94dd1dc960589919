/* The sampler's inner data, which it shares with its batches. A slot is one probe for one subject,
 * and owns that probe's latest sample. */
#pragma once

#include "node/sampling/sampler.h"

struct batch;

struct slot {
    struct sample sample; /* first, so that a sample leads to its slot */
    enum probe_id probe;
    struct subject subject;
    char *key; /* the probe and the subject, also in the saved state */
    bool kept; /* the last update has named it */

    uint64_t inputs;           /* see sampler_keep() */
    uint64_t valid_since_usec; /* when the inputs last changed */
    uint64_t wanted_usec;      /* a sample that began before this is too old */

    /* For sample_renew(): the time asked for, and when the latest such sample began. */
    uint64_t renewal_wanted_usec, renewed_usec;
    bool is_renewing; /* the running probe was asked to renew */

    void *facts, *earlier_facts;
    size_t facts_size;
    uint64_t version;

    struct batch *batch; /* the child that has it, if any */
    bool stalled;        /* that child is taking long over it */
};

struct sampler {
    sd_event *event;
    const char *sysroot, *recording_path;
    void (*on_samples)(void *userdata);
    void *userdata;
    struct slot **slots;
    size_t n_slots;
    size_t next_index;      /* where the next search for a slot begins */
    struct batch **batches; /* a batch may outlive its last slot */
    size_t n_batches;
    json_t *inherited_stuck;

    /* A child writes to this eventfd when it is done, since its exit takes as long again as its
     * probes. */
    int bell_fd;
    sd_event_source *bell_source, *news_timer;
    bool must_reshape;
};

/* The runner as whom the slot is probed, or NULL for ourselves. */
static inline const struct runner *slot_user(const struct slot *slot) {
    const struct probe *probe = probe_get(slot->probe);
    const struct runner *runner = slot->subject.runner;

    if (!probe->as_runner)
        return NULL;
    return probe->of_engine && runner->engine_user ? runner->engine_user : runner;
}

static inline bool slot_needs_renewal(const struct slot *slot) {
    return slot->renewal_wanted_usec > slot->renewed_usec;
}

/* Both return whether the world must be updated. */
bool slot_store_facts(struct slot *slot, uint64_t started_usec, const void *facts);
bool slot_store_error(struct slot *slot, uint64_t started_usec, int error, const char *reading);
