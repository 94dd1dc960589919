/* Decides whose a process, container, network or file is. Cleanup may touch only what is claimed
 * for a finished job, so every doubt ends in CLAIM_NONE or CLAIM_LIVE. */
#pragma once

#include "probes/facts.h"

struct claim {
    enum {
        CLAIM_NONE,
        CLAIM_LIVE,
        CLAIM_FINISHED
    } kind;
    const struct runner *runner;
    const struct job *job; /* NULL if the job is not among the runner's latest */
    const char *proof;
};

/* The subject is a runner, and a claim is made only for that runner. */
struct claim claim_stray(const struct subject *subject, const struct stray *stray);
struct claim claim_container(const struct subject *subject, const struct container *container);
struct claim claim_network(const struct subject *subject, const struct network *network);

/* A suspicion names the job that probably left something. It is for reports, and proves nothing. */
struct claim suspect_container(const struct subject *subject, const struct container *container);
struct claim suspect_shm_file(const struct subject *subject, const struct shm_file *file);

/* Claims the holding for whichever runner it belongs to. Sets *ret_container if the claim rests on
 * the process's container. */
struct claim claim_holding(struct world *world, const struct holding *holding,
                           const struct container **ret_container);

/* Each returns what the probes have listed for the holding or the child, or NULL. */
const struct stray *find_stray_of(struct world *world, const struct holding *holding);
const struct stray *find_parent_of(const struct stray_facts *strays, const struct stray *child);

static inline bool holding_is_in(const struct holding *holding, const char *container_id) {
    return !holding->exited && *holding->container &&
           after_prefix(container_id, holding->container);
}
