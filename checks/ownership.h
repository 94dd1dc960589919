/* Whose a process, container, network or file is. Only what is claimed for a finished job may be
 * touched, so every doubt ends in one of the other two. */
#pragma once

#include "probes/facts.h"

struct claim {
    enum {
        CLAIM_NONE,
        CLAIM_LIVE,
        CLAIM_FINISHED
    } kind;
    const struct runner *runner;
    const struct job *job; /* NULL if it is not among the runner's latest */
    const char *proof;
};

/* Each subject is a runner's, and these claim only for that runner. */
struct claim claim_stray(const struct subject *subject, const struct stray *stray);
struct claim claim_container(const struct subject *subject, const struct container *container);
struct claim claim_network(const struct subject *subject, const struct network *network);

/* These name the job that probably left something, for a report. They prove nothing. */
struct claim suspect_container(const struct subject *subject, const struct container *container);
struct claim suspect_shm_file(const struct subject *subject, const struct shm_file *file);

/* For any runner. *ret_container is set if the claim rests on the container that it is in. */
struct claim claim_holding(struct world *world, const struct holding *holding,
                           const struct container **ret_container);

/* The listed container or process behind a holding, or NULL. */
const struct container *find_container_of(struct world *world, const struct holding *holding);
const struct stray *find_stray_of(struct world *world, const struct holding *holding);
const struct stray *find_parent_of(const struct stray_facts *strays, const struct stray *child);

static inline bool holding_is_in(const struct holding *holding, const char *container_id) {
    return !holding->exited && *holding->container &&
           after_prefix(container_id, holding->container);
}
