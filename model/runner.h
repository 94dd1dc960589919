/* A runner, and all that belongs to it. A runner is known by its id and its name is only a label,
 * so a new name loses nothing. After it has left the node, it is kept for as long as it has loose
 * ends, such as a hold or an unwritten record. */
#pragma once

#include "common/bus.h"
#include "common/cgroup.h"
#include "common/fd-pool.h"
#include "config/config.h"
#include "config/variables.h"
#include "model/actions.h"
#include "model/container-test.h"
#include "model/gpu.h"
#include "model/home.h"
#include "model/job-pods.h"
#include "model/job.h"
#include "model/place.h"
#include "model/standing.h"

#define RECORDED_JOBS_KEPT 4

#define CONTAINER_ADVICE \
    "Give it a container of its own, whose command starts it, and start that with --init."
struct runner_container {
    char id[CONTAINER_ID_SIZE];     /* empty outside one */
    char name[CONTAINER_NAME_SIZE]; /* empty unless root's Docker runs it */
    bool is_removed_at_exit;
};

/* A time for which a runner takes no job, or in observe mode would take none. */
struct outage {
    char check[CHECK_NAME_SIZE]; /* or "hold", "recovery" or "down"; empty if it is in service */
    char *cause;
    bool is_enforced;
    bool cost_job;                     /* a job was refused or hit, as the outage began or since */
    bool is_resumed;                   /* continues after a hold, and was counted already */
    char interrupted[CHECK_NAME_SIZE]; /* the check whose outage a hold took over from */
    uint64_t start_wall_usec;
};

/* What node/world/runner.c must remember from one sample to the next. */
struct runner_clues {
    bool registered_ephemeral;
    struct process_id waiter;
    struct process_id located;  /* the stand-in whose container was last looked up */
    struct variables inherited; /* what the listener had before it read .env */
    /* The .env that a listener read, which is what stays in force when the file changes. */
    struct {
        struct process_id listener;
        bool certain, confirmed_by_worker;
        uint64_t digest;
        struct variables variables;
    } read_env;
};

struct runner {
    const struct home *home;
    /* The runner's folder, its container's name or its pod's UID. The id is empty if an earlier
     * release saved only the name. */
    char id[PATH_SIZE];
    char directory[PATH_SIZE]; /* as the runner sees it; off the host, empty until it runs */
    char pod[POD_UID_SIZE];    /* empty outside one */
    char name[RUNNER_NAME_SIZE];
    bool is_present;
    size_t index;                  /* among those that are present */
    const struct section *section; /* NULL if it has none */
    struct settings settings;

    /* What has been seen of the runner. */
    bool is_deleted; /* its folder is gone */
    bool is_known;   /* probes have looked, so its GPUs and settings are more than a guess */
    struct unit_id unit;
    bool ephemeral;
    struct process_id listener;
    struct process_id twin; /* a second listener on its folder */
    /* The listener or, in a run.sh loop, the waiting process whose identity the next one gets. */
    struct process_id stand_in;
    struct runner_container container;
    struct process_id wrapper; /* in that container, the parent of its latest listener */
    bool cannot_be_held_back;  /* its container has no wrapper, or has another listener too */
    bool has_credentials;
    struct credentials credentials;
    struct variables variables; /* those in force, which the .env on disk may not be */
    bool env_changed;           /* .env has changed since the listener read it */
    bool groups_changed;        /* the user has gained groups since the listener started */
    bool docker_seen;
    bool has_remote_engine;           /* the engine is not on a Unix socket */
    struct docker_info_facts *engine; /* as the engine last described itself; NULL until present */
    /* The runner that asks the engine on behalf of all who share it; NULL if it is not shared. */
    const struct runner *engine_user;
    uint64_t engine_denied_usec;       /* when a probe was last refused access to the engine */
    struct fd_pool engine_connections; /* see probes/docker/client.c */
    struct runner_clues clues;
    struct scope scope;
    struct job_pods job_pods;
    struct places places;
    struct sample *samples[PROBE_COUNT];

    /* What has been decided. */
    struct hold hold;
    bool is_latched; /* saved, since a latch must count before its GPUs are known again */
    struct standing standing;
    struct placement placement;
    struct outage outage;
    uint64_t lost_job_wall_usec; /* when it last had one refused, or hit by a fault */

    struct job *jobs; /* the newest first */
    size_t n_jobs;
    uint64_t gpus_freed_usec; /* when a test last left one of its GPUs */
    bool awaits_test;         /* it was out for a GPU's fault, and the deep test is yet to run */
    struct container_test container_test;

    /* The two pointers are private to daemon/service/ and daemon/cleanup/. Those set the members
     * after them, for everyone else to read. */
    struct service *service;
    struct sweep *sweep;
    bool cleaning;     /* what a job left is being cleared away */
    bool is_withdrawn; /* set from just before we end its listener */
    bool stopped_by_us;
    bool is_held_out;         /* it is held, and every job that it had before the hold has ended */
    bool is_at_rest;          /* it has no listener and no job, and none is on its way */
    uint64_t down_since_usec; /* since when it should have a listener, and has none; else 0 */
    uint64_t out_for_usec;
    uint64_t fit_since_usec; /* since when only tests keep it out; else 0 */
};

static inline bool runner_is_pod(const struct runner *runner) {
    return *runner->pod;
}

/* The folder or the container's name by which `enroll` knows the runner. */
static inline const char *runner_address(const struct runner *runner) {
    return after_prefix(runner->id, CONTAINER_PREFIX) ?: runner->directory;
}

/* Whether the runner's container is down. The host's devices and disks say nothing of it then. */
static inline bool runner_is_out_of_sight(const struct runner *runner) {
    return runner_is_in_container(runner) && runner->stand_in.pid == 0;
}

/* Forgets what is true only while the runner is present. */
void runner_leave(struct runner *runner);
void runner_free(struct runner *runner);

/* Returns the running job, or NULL. A worker whose listener was killed may overlap with the next
 * listener's worker, and then the newer one counts. */
struct job *runner_live_job(const struct runner *runner);
struct process_id runner_worker(const struct runner *runner);
struct job *runner_find_job(const struct runner *runner, struct process_id worker);
/* Takes over the job. Pointers to the runner's other jobs become invalid. */
struct job *runner_add_job(struct runner *runner, struct job job);
void runner_forget_old_jobs(struct runner *runner);

struct task_spec;

/* Has a task run as the runner's user, through its mounts, and with its connections to Docker. */
void runner_lend_identity(const struct runner *runner, struct task_spec *spec);

static inline bool runner_is_swept(const struct runner *runner) {
    return runner->is_present && runner->settings.runner.enrolled && runner_may_be_swept(runner);
}

/* Whether we also clean up the runner's files, which root must be able to reach by their paths. */
static inline bool runner_has_files_swept(const struct runner *runner) {
    return runner_is_swept(runner) && runner_has_host_folder(runner);
}

/* The place where the runner's engine keeps its images; NULL if that is not known. */
static inline struct place *runner_image_store(const struct runner *runner) {
    FOR_EACH(place, runner->places.items, runner->places.count)
        if (place->holds_images)
            return place;
    return NULL;
}

static inline bool runner_needs_no_gpu(const struct runner *runner) {
    return runner->settings.gpu.min_per_runner == 0 && runner->scope.intended.count == 0;
}

/* Whether we can start the runner's container again, once its listener has ended. */
static inline bool runner_container_comes_back(const struct runner *runner) {
    return runner->wrapper.pid > 0 && *runner->container.name &&
           !runner->container.is_removed_at_exit;
}

static inline bool runner_may_be_stopped(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.local.enabled;
}

/* Whether the runner's jobs get their variables and are cleaned up after. */
static inline bool runner_is_tended(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.daemon.mode != MODE_OBSERVE;
}

/* Whether a fault also refuses the runner's jobs, and takes the runner out. */
static inline bool runner_is_enforced(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.daemon.mode == MODE_ENFORCE;
}

/* Whether a fault in these partitions (0 for all) of a GPU counts against the runner. */
static inline bool runner_uses_gpu(const struct runner *runner, size_t gpu_index,
                                   uint32_t partitions) {
    return runner->scope.touched[gpu_index] & (partitions ? partitions : UINT32_MAX);
}

/* Whether the runner can take no job while this GPU is unfit, or has a job on it. */
static inline bool runner_depends_on_gpu(const struct runner *runner, size_t gpu_index,
                                         uint32_t partitions) {
    return runner_uses_gpu(runner, gpu_index, partitions) ||
           (runner->job_pods.lacked_gpus & BIT(gpu_index));
}

static inline bool finding_counts_against(const struct finding *finding,
                                          const struct runner *runner) {
    return runner->is_present && bitset_has(&finding->runners, runner->index);
}
