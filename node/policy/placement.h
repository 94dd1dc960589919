/* Decides who may work: each runner, each GPU, and the node as a cluster sees it.
 *
 * The gate, the hooks, withdrawal, recovery, the device plugin, the taint and every report must
 * agree. So this is decided here alone, once in each pass, and they read the answers from the
 * world: runner->placement, gpu->is_out and world->cluster.condition. Nothing here does I/O. */
#pragma once

#include "model/world.h"

struct placement_pass {
    struct world *world;
    const struct findings *findings;
    bool is_recovering; /* a repair wants every runner out */
    bool is_resetting;  /* its action has begun, so they stay out even if the mode changes */
    struct moment now;
    /* Where the node's own answers are kept. */
    struct standing *standing;
    struct placement *placement;
};

/* Brings every standing and placement up to date. Returns when the time alone will next change one,
 * or USEC_NEVER. */
uint64_t placement_update(const struct placement_pass *pass);

/* Whether the node should have our taint. A taint that is there already stays while the GPUs await
 * their tests, which the pass settles only after placement_update(). */
bool placement_wants_taint(const struct world *world, bool is_tainted);

struct placement_query {
    const struct standing *standing;
    const struct hold *own_hold; /* the runner's, or that of one of its GPUs */
    const struct hold *node_hold;
    const struct settings *settings;
    bool is_enrolled, is_known, is_recovering, is_resetting;
    uint64_t now_usec;
};

/* The rule by which placement_update() places one runner, or the node. */
struct placement placement_decide(const struct placement_query *query);
/* Says for people why a runner, or the node, is not in. */
char *placement_explain(const struct placement *placement, const struct standing *standing);

/* A hold or a latch: what keeps a runner out even while there is no daemon. */
struct obstacle {
    const char *kind; /* "hold" or "latch" */
    const char *of;   /* the held runner or GPU, empty for the node; or the latched check */
    char *cause;
    /* The GPU that is out, and a mask of its partitions. NULL and 0 mean all. */
    const char *gpu;
    uint32_t partitions;
};

/* Lists the obstacles of a runner that is out or, with NULL, of the node. Each is listed, since
 * each can be lifted alone. The caller frees the array and each cause. */
struct obstacle *placement_list_obstacles(const struct world *world,
                                          const struct findings *findings,
                                          const struct runner *runner, size_t *ret_count);
/* Lists the obstacles of any runner pod, even one that has yet to start. */
struct obstacle *placement_list_pod_obstacles(const struct world *world,
                                              const struct findings *findings, size_t *ret_count);
