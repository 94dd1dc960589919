/* What is known of the node: the subjects of probes and checks, and their latest samples.
 * node/ keeps it current. Probes and checks only read it. */
#pragma once

#include "common/command.h"
#include "model/compute.h"
#include "model/identity.h"
#include "model/job-memory.h"
#include "model/kernel-events.h"
#include "model/occupant.h"
#include "model/runner.h"
#include "model/tuning.h"

#define RUNNERS_MAX BITSET_SIZE

/* A site command, as it runs for the node or for one GPU. */
struct site {
    char name[CHECK_NAME_SIZE];
    char gpu[PCI_ADDRESS_SIZE];
    const struct settings *settings;
    enum {
        SITE_RESTING,
        SITE_RUNNING,
        SITE_STOPPING,
    } state;               /* a command that is stuck counts as resting */
    bool is_removed;       /* gone from the config, and kept until its command has ended */
    uint64_t sampled_usec; /* when the run that gave the result began; 0 if there is none */
    uint64_t stuck_since_usec;
    const char *obstacle; /* why it may not use its GPU now; or NULL */
    struct command_result result;
};

/* How things stand with Kubernetes. */
struct cluster {
    bool is_polled;   /* the device plugin asks us for the GPUs' health */
    bool offers_gpus; /* the kubelet has GPUs to give to pods, whether or not they exist */
    bool is_tainted;  /* the API server has confirmed our taint */
    bool wants_lease, has_lease; /* for the recovery command */
    bool is_after_action;        /* a repair has acted, and is measuring what came of it */
    bool is_braked;              /* too many other nodes are out */
    struct condition condition;  /* what the cluster should be told */
    struct pod_labels labels;
};

struct world {
    const struct settings *settings;
    const struct secret *secrets;
    size_t n_secrets;
    const char *sysroot; /* NULL on a real node */
    bool is_periodic;    /* true in the daemon, and false in a single command */

    struct topology live, remembered;
    uint64_t n_mode_changes,
        n_accepts;   /* how often partition modes changed, and `clear --accept` ran */
    bool live_known; /* KFD was read whole, or is known to be absent */
    struct gpu gpus[GPUS_MAX];
    size_t n_gpus;
    struct gpu_stays stays;             /* which part is at each address, and which were before */
    char driver_version[NAME_SIZE + 1]; /* as last read, so it is known while no GPU is read */

    struct runner *runners[RUNNERS_MAX]; /* those that are present */
    size_t n_runners;
    struct runner **all_runners; /* those that are absent too; this array owns them */
    size_t n_all_runners;
    struct hold hold;        /* on the whole node */
    struct hold **gpu_holds; /* not all are set */
    size_t n_gpu_holds;
    struct site **sites;
    size_t n_sites;
    struct kernel_history kernel;
    struct job_memory memory;
    struct compute compute;
    struct occupants occupants;
    struct tuning_note tunings[GPUS_MAX];
    size_t n_tunings;
    struct cluster cluster;
    bool has_failed_drain; /* a repair's drain was given up, and its fault is still there */
    struct ledger *ledger;
    struct places places; /* used only while no runner is on the host */
    struct sample *samples[PROBE_COUNT];
};

struct subject {
    struct world *world;
    const struct settings *settings; /* the runner's, if there is one */
    struct gpu *gpu;
    struct runner *runner;
    struct place *place;
    struct site *site;
    bool needs_new_connection; /* for the ping of an engine: see sample_renew() */
};

/* The sample of the subject itself, or of the runner or node around it. NULL if there is none. */
const struct sample *subject_sample(const struct subject *subject, enum probe_id probe);
const char *subject_name(const struct subject *subject);
struct subject subject_of_node(struct world *world);
struct subject subject_of_gpu(struct world *world, struct gpu *gpu);
struct subject subject_of_runner(struct world *world, struct runner *runner);

void world_visit(struct world *world, enum per per,
                 void (*visit)(const struct subject *subject, void *userdata), void *userdata);
/* Whether pods, and not only our runners, may be given this node's GPUs. */
static inline bool world_has_pods(const struct world *world) {
    const struct settings *settings = world->settings;

    return settings->kubernetes.pods || settings->kubernetes.enabled ||
           *settings->kubernetes.health_socket;
}

/* An index into world->gpus, or -ENODEV. */
int world_find_gpu(const struct world *world, const char *address);
/* Returns the message that refuses an address which names no GPU. */
char *world_explain_unknown_gpu(const struct world *world, const char *typed);
size_t world_count_live_gpus(const struct world *world);

static inline bool world_lacks_driver(const struct world *world) {
    return world->live_known && world_count_live_gpus(world) == 0;
}

/* NULL if that GPU is not held. */
struct hold *world_find_gpu_hold(const struct world *world, const char *address);
/* Returns the GPU's hold, set or not, and adds one if need be. Pointers to other holds stay valid.
 */
struct hold *world_expect_gpu_hold(struct world *world, const char *address);
/* Whether the hold is on one of the runner's GPUs. A runner that is not known yet seems to have
 * every GPU, so no hold touches it. */
bool gpu_hold_touches(const struct world *world, const struct hold *hold,
                      const struct runner *runner);

/* Finds a runner by its name, among those that are present. */
struct runner *world_find_runner(const struct world *world, const char *name);
/* Finds a runner by its name, present or not. */
struct runner *world_recall_runner(const struct world *world, const char *name);
/* Adds a runner that is not present yet. See runner->id. */
struct runner *world_add_runner(struct world *world, const char *id, const char *name);
/* Returns the runner of a name in the saved state, and adds an absent one if there is none. */
struct runner *world_expect_runner(struct world *world, const char *name);

/* Whether a runner that was given this GPU has a job that passes the test. */
bool gpu_has_job(const struct world *world, const struct gpu *gpu,
                 bool (*test)(const struct job *job));

static inline bool gpu_is_idle(const struct world *world, const struct gpu *gpu) {
    return !gpu_has_job(world, gpu, job_is_live);
}

static inline enum occupant gpu_occupant(const struct world *world, const struct gpu *gpu) {
    return occupants_find(&world->occupants, gpu->address);
}

static inline bool gpu_is_under_test(const struct world *world, const struct gpu *gpu) {
    return gpu_occupant(world, gpu) != OCCUPANT_NONE;
}

/* Whether the runner is withdrawn, and this command must pass before it returns. */
bool site_guards(const struct world *world, const struct site *site, const struct runner *runner);
