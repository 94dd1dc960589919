/* A runner, and all that belongs to it. It is known by its id, and its name is only a label, so a
 * new name loses nothing. One that has left the node is kept for as long as it has loose ends. */
#pragma once

#include "common/bus.h"
#include "common/cgroup.h"
#include "common/fd-pool.h"
#include "config/config.h"
#include "config/variables.h"
#include "model/actions.h"
#include "model/gpu.h"
#include "model/home.h"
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

/* A time for which it takes no job, or in observe mode would take none. */
struct outage {
    char check[CHECK_NAME_SIZE]; /* or "hold", "recovery" or "down"; empty if it is in service */
    char *cause;
    bool is_enforced;
    bool cost_job;                     /* one was refused or hit by a fault, as it began or since */
    bool is_resumed;                   /* it goes on after a hold, and has been counted already */
    char interrupted[CHECK_NAME_SIZE]; /* of a hold: the check that it took over from */
    uint64_t start_wall_usec;
};

/* What node/world/runner.c must remember from one sample to the next. */
struct runner_clues {
    bool registered_ephemeral;
    struct process_id waiter;
    struct process_id located;  /* the stand-in whose container was last looked up */
    struct variables inherited; /* by its listener, before .env */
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
    /* Its folder, its container's name or its pod. Empty if an earlier release saved only its name.
     */
    char id[PATH_SIZE];
    char directory[PATH_SIZE]; /* as it sees it; off the host, empty until its listener runs */
    char pod[POD_UID_SIZE];    /* empty outside one */
    char name[RUNNER_NAME_SIZE];
    bool is_present;
    size_t index;                  /* among those that are present */
    const struct section *section; /* NULL if it has none */
    struct settings settings;

    /* What has been seen of it. */
    bool is_deleted; /* its folder is gone */
    bool is_known;   /* it has been looked at, so its GPUs and settings are more than a guess */
    struct unit_id unit;
    bool ephemeral;
    struct process_id listener;
    struct process_id twin; /* a second listener on its folder */
    /* The listener or, in a run.sh loop, the waiting process whose identity the next one gets. */
    struct process_id stand_in;
    struct runner_container container;
    struct process_id wrapper; /* in that container, the parent of its latest listener */
    bool cannot_be_held_back;  /* there: it has no wrapper, or shares it with another listener */
    bool has_credentials;
    struct credentials credentials;
    struct variables variables; /* those in force, which the .env on disk may not be */
    bool env_changed;           /* since the listener read it */
    bool groups_changed;        /* likewise */
    bool docker_seen;
    bool has_remote_engine;           /* it is not on a Unix socket */
    struct docker_info_facts *engine; /* as it last described itself; NULL until it is present */
    /* The runner that asks the engine for all who share it; NULL if none do. */
    const struct runner *engine_user;
    uint64_t engine_denied_usec;       /* when that one was last refused access on its behalf */
    struct fd_pool engine_connections; /* see probes/docker/client.c */
    struct runner_clues clues;
    struct scope scope;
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

    /* Private to daemon/service/ and daemon/cleanup/, which tell the rest what follows. */
    struct service *service;
    struct sweep *sweep;
    bool cleaning;     /* what a job left is being cleared away */
    bool is_withdrawn; /* from before its listener is ended */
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

/* What `enroll` takes for it. */
static inline const char *runner_address(const struct runner *runner) {
    return after_prefix(runner->id, CONTAINER_PREFIX) ?: runner->directory;
}

/* Its container is down, and the host's devices and disks say nothing of it. */
static inline bool runner_is_out_of_sight(const struct runner *runner) {
    return runner_is_in_container(runner) && runner->stand_in.pid == 0;
}

/* Drops what holds only while it is present. */
void runner_leave(struct runner *runner);
void runner_free(struct runner *runner);

/* NULL if it has none. A worker whose listener was killed may overlap with the next listener's, and
 * then the newer counts. */
struct job *runner_live_job(const struct runner *runner);
struct process_id runner_worker(const struct runner *runner);
struct job *runner_find_job(const struct runner *runner, struct process_id worker);
/* Takes over the job. Pointers to its other jobs become invalid. */
struct job *runner_add_job(struct runner *runner, struct job job);
void runner_forget_old_jobs(struct runner *runner);

struct task_spec;

/* Has a task run as the runner's user, through its mounts, and with its connections to Docker. */
void runner_lend_identity(const struct runner *runner, struct task_spec *spec);

static inline bool runner_is_swept(const struct runner *runner) {
    return runner->is_present && runner->settings.runner.enrolled && runner_may_be_swept(runner);
}

/* Whether that includes its files, which root must be able to reach by their paths. */
static inline bool runner_has_files_swept(const struct runner *runner) {
    return runner_is_swept(runner) && runner_has_host_folder(runner);
}

/* Where its engine keeps its images; NULL if that is not known. */
static inline struct place *runner_image_store(const struct runner *runner) {
    FOR_EACH(place, runner->places.items, runner->places.count)
        if (place->holds_images)
            return place;
    return NULL;
}

static inline bool runner_needs_no_gpu(const struct runner *runner) {
    return runner->settings.gpu.min_per_runner == 0 && runner->scope.intended.count == 0;
}

/* Whether we can start its container again, once its listener has ended. */
static inline bool runner_container_comes_back(const struct runner *runner) {
    return runner->wrapper.pid > 0 && *runner->container.name &&
           !runner->container.is_removed_at_exit;
}

static inline bool runner_may_be_stopped(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.local.enabled;
}

/* Whether its jobs get their variables and are cleaned up after. */
static inline bool runner_is_tended(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.daemon.mode != MODE_OBSERVE;
}

/* Whether a fault also refuses its jobs, and takes it out. */
static inline bool runner_is_enforced(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.daemon.mode == MODE_ENFORCE;
}

/* Whether a fault in these partitions (0 for all) of a GPU counts against the runner. */
static inline bool runner_uses_gpu(const struct runner *runner, size_t gpu_index,
                                   uint32_t partitions) {
    return runner->scope.touched[gpu_index] & (partitions ? partitions : UINT32_MAX);
}

static inline bool finding_counts_against(const struct finding *finding,
                                          const struct runner *runner) {
    return runner->is_present && bitset_has(&finding->runners, runner->index);
}
