/* What is known of the node: the subjects of probes and checks, and their latest samples.
 * node/ keeps it current. Probes and checks only read it. */
#pragma once

#include "common/bus.h"
#include "common/cgroup.h"
#include "common/command.h"
#include "common/fd-pool.h"
#include "common/procfs.h"
#include "config/config.h"
#include "config/variables.h"
#include "model/finding.h"
#include "model/kernel-events.h"
#include "model/probe-list.h"

#define GPUS_MAX 64
#define KFD_NODES_MAX 256
#define PARTITIONS_MAX 32
#define RUNNERS_MAX BITSET_SIZE
#define READING_SIZE 256
#define JOB_SPANS_MAX 4
#define DOCKER_LABEL_SIZE 8

/* The latest result of one probe for one subject. */
struct sample {
    const void *facts;          /* NULL if there is no result */
    const void *earlier_facts;  /* the result before it, or NULL */
    const void *last_facts;     /* the latest result that there was, whatever has failed since */
    int error;                  /* why there is none: -ETIME if the probe was late */
    char reading[READING_SIZE]; /* what the probe was at, when it failed */
    uint64_t started_usec;      /* 0 until the first attempt has ended */
    uint64_t stuck_since_usec;  /* when a child that is still there was sent SIGKILL */
};

/* There was no child, or it died, ran short of something, or never got the CPU. */
static inline bool sample_is_our_trouble(const struct sample *sample) {
    return sample->error == -ECANCELED || sample->error == -ENOMEM || sample->error == -EMFILE ||
           sample->error == -ENFILE ||
           (!*sample->reading && (sample->error == -EAGAIN || sample->error == -ETIME));
}

/* A logical GPU: a whole device or one partition of it. */
struct kfd_node {
    char address[PCI_ADDRESS_SIZE];
    uint32_t partition;
    uint32_t render_minor, gpu_id, device_id;
    uint32_t gfx_version, wavefront, compute_units, compute_dies;
    uint64_t unique_id, hive_id, memory_bytes;
};

/* In KFD's order, which is ROCm's. */
struct topology {
    size_t count;
    struct kfd_node nodes[KFD_NODES_MAX];
};

/* A physical GPU that KFD lists, that is on the bus, or that we remember. */
struct gpu {
    char address[PCI_ADDRESS_SIZE];
    uint32_t device_id;
    const struct kfd_node *node; /* its first; NULL if KFD does not list it */
    size_t n_partitions;
    bool remembered;
    bool seen;    /* KFD has listed it since the driver was loaded */
    bool excused; /* the operator has accepted the node without it */
    bool spare;   /* given to another driver, or a display card that never computed */
    struct sample *samples[PROBE_COUNT];
};

/* Logical GPUs, as indices into a topology, in the order in which a job numbers them. */
struct selection {
    size_t count;
    uint8_t nodes[KFD_NODES_MAX];
};

/* A runner's GPUs. */
struct scope {
    enum {
        SCOPE_ALL,
        SCOPE_CONFIG,
        SCOPE_POD,
        SCOPE_VARIABLES
    } source;
    bool by_index;             /* so that any missing GPU changes its meaning */
    struct selection selected; /* in the live topology */
    struct selection visible;  /* what ROCm shows a job that runs on the host */
    size_t n_before_hip;       /* how many of those ROCR_VISIBLE_DEVICES had left */
    size_t n_intended;         /* how many it selects in the remembered topology */
    bool shifted;              /* the two selections differ */
    const char *bad_source;    /* a list with an entry that names no GPU, or NULL */
    char bad_entry[48];
    uint32_t touched[GPUS_MAX]; /* for each GPU, the partitions that either selection has */
};

/* A path whose filesystem jobs depend on. */
struct place {
    char path[PATH_SIZE];
    const char *role;
    bool optional;   /* it need not exist */
    bool made_later; /* if it is missing, its parent stands for it */
    bool written;    /* by the runner's user */
    bool engines;    /* it is Docker that writes there */
    bool holds_images;
    bool below_sysroot;
    struct disk_limits limits;
    struct disk_limits roots_limits; /* without the runner's .env; only these drive pruning */
    struct sample *samples[PROBE_COUNT];
};

struct places {
    struct place *items;
    size_t count;
};

enum job_phase {
    JOB_NONE,
    JOB_AT_GATE, /* in its started hook, or refused there */
    JOB_RUNNING,
    JOB_ENDING, /* its completed hook has been called */
};

#define CHECKOUT_NAME_SIZE 104
#define CONTAINER_USERS_MAX 4

/* A user as whom a job's containers ran, and which of the host's folders they could write. */
struct container_user {
    uint32_t uid;
    bool in_shm, in_tmp;
};

struct container_users {
    size_t count;
    struct container_user items[CONTAINER_USERS_MAX];
};

/* What tells a job's processes, containers and files from others. */
struct job_span {
    struct process_id worker;
    uint64_t start_wall_usec;
    uint64_t admitted_wall_usec; /* 0 until its started hook has passed */
    /* Its completed hook has been called or its worker has exited; 0 until then. */
    uint64_t over_wall_usec, over_ticks;
    /* What began before these began during the job. UINT64_MAX while its worker lives.
     * If its end was not seen, the last time that it was. */
    uint64_t end_ticks, end_wall_usec;
    uint64_t tracking_digest; /* 0 if no hook has told it */
    char run_id[24];
    char docker_label[DOCKER_LABEL_SIZE];
    char checkout[CHECKOUT_NAME_SIZE]; /* its folder in the workspace; empty if no hook has told it
                                        */
    struct container_users container_users;
    /* Its processes and containers can write until they are cleared away. 0 until then. */
    uint64_t tidied_wall_usec;
};

struct runner {
    char name[RUNNER_NAME_SIZE];
    char directory[PATH_SIZE]; /* for a pod, as it sees it; empty until its listener runs */
    char pod[POD_UID_SIZE];    /* empty on the host */
    struct settings settings;
    struct unit_id unit;
    bool ephemeral;
    bool is_known; /* it has been looked at, so its GPUs and settings are more than a guess */
    struct process_id listener;
    struct process_id twin; /* a second listener on its folder */
    /* The listener or, in a run.sh loop, the waiting process whose identity the next one gets. */
    struct process_id stand_in;
    struct process_id worker;
    enum job_phase phase;
    struct job_span spans[JOB_SPANS_MAX]; /* of its latest jobs, the newest first */
    size_t n_spans;
    bool cleaning; /* what a job left is being cleared away */
    bool stopped_by_us;
    uint64_t out_for_usec;
    uint64_t fit_since_usec; /* since when only site commands keep it out; else 0 */

    bool has_credentials;
    struct credentials credentials;
    struct variables variables; /* those in force, which the .env on disk may not be */
    bool env_changed;           /* since the listener read it */
    bool groups_changed;        /* likewise */
    bool docker_seen;
    struct fd_pool engine_connections; /* see probes/docker/client.c */

    struct scope scope;
    struct places places;
    struct sample *samples[PROBE_COUNT];
};

struct task_spec;

/* Has a task run as the runner's user, through its mounts, and with its connections to Docker. */
void runner_lend_identity(const struct runner *runner, struct task_spec *spec);

/* What it is known by, whatever its name. */
static inline const char *runner_key(const struct runner *runner) {
    return *runner->pod ? runner->pod : runner->directory;
}

/* Kubernetes cleans up after a pod. */
static inline bool runner_is_swept(const struct runner *runner) {
    return runner->settings.runner.enrolled && !*runner->pod;
}

/* Where its engine keeps its images; NULL if that is not known. */
static inline struct place *runner_image_store(const struct runner *runner) {
    FOR_EACH(place, runner->places.items, runner->places.count)
        if (place->holds_images)
            return place;
    return NULL;
}

static inline bool runner_needs_no_gpu(const struct runner *runner) {
    return runner->settings.gpu.min_per_runner == 0 && runner->scope.n_intended == 0;
}

static inline bool runner_is_enforced(const struct runner *runner) {
    return runner->settings.runner.enrolled && runner->settings.daemon.mode == MODE_ENFORCE;
}

/* One site command, for the node or for one GPU. */
struct site {
    char name[CHECK_NAME_SIZE];
    char gpu[PCI_ADDRESS_SIZE];
    const struct settings *settings;
    bool running;
    uint64_t sampled_usec; /* when the run that gave the result began; 0 if there is none */
    uint64_t stuck_since_usec;
    struct command_result result;
};

struct world {
    const struct settings *settings;
    const struct secret *secrets;
    size_t n_secrets;
    const char *sysroot; /* NULL on a real node */

    struct topology live, remembered;
    bool live_known; /* KFD was read whole, or is known to be absent */
    struct gpu gpus[GPUS_MAX];
    size_t n_gpus;

    struct runner *runners[RUNNERS_MAX];
    size_t n_runners;
    struct site **sites;
    size_t n_sites;
    struct kernel_history kernel;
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
};

/* The sample of the subject itself, or of the runner or node around it. NULL if there is none. */
const struct sample *subject_sample(const struct subject *subject, enum probe_id probe);
const char *subject_name(const struct subject *subject);
struct subject subject_of_node(struct world *world);
struct subject subject_of_gpu(struct world *world, struct gpu *gpu);
struct subject subject_of_runner(struct world *world, struct runner *runner);

void world_visit(struct world *world, enum per per,
                 void (*visit)(const struct subject *subject, void *userdata), void *userdata);
/* An index into world->gpus, or -ENODEV. */
int world_find_gpu(const struct world *world, const char *address);
size_t world_count_live_gpus(const struct world *world);

/* Whether a runner that was given this GPU has a job in that phase. */
bool gpu_has_job(const struct world *world, const struct gpu *gpu, enum job_phase phase);
bool gpu_is_idle(const struct world *world, const struct gpu *gpu);
/* Whether a site command is using it. */
bool gpu_is_under_test(const struct world *world, const struct gpu *gpu);
/* Whether the runner is withdrawn, and this command must pass before it returns. */
bool site_guards(const struct world *world, const struct site *site, const struct runner *runner);

bool selection_has(const struct selection *selection, size_t node);
/* Whether a fault in these partitions (0 for all) of a GPU counts against the runner. */
bool runner_uses_gpu(const struct runner *runner, size_t gpu_index, uint32_t partitions);
