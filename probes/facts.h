/* What probes observe. A child fills these in shared memory, so they hold no pointers.
 * A struct that ends in a long array is copied only as far as it is used. */
#pragma once

#include "common/cgroup.h"
#include "common/product.h"
#include "config/envfile.h"
#include "probes/gpu/metrics.h"
#include "probes/gpu/models.h"
#include "probes/world.h"

/* A file that could not be read, in a probe that went on without it. */
struct mishap {
    int error;
    char path[READING_SIZE];
};

struct pci_facts {
    bool bus_listed; /* a capture has no /sys/bus/pci */
    bool modules_listed, module_loaded;
    char module_version[NAME_SIZE]; /* only AMD's DKMS module has one */
    char kernel[NAME_SIZE + 1];
    struct mishap mishap;
    size_t count;
    struct pci_gpu {
        char address[PCI_ADDRESS_SIZE];
        char driver[32];
        uint32_t device_id;
        bool is_display;
    } gpus[GPUS_MAX];
};

/* The DKMS module's version, or the kernel's for the driver that comes with it. May be NULL. */
static inline const char *driver_version(const struct pci_facts *pci) {
    if (!pci || !pci->module_loaded)
        return NULL;
    return *pci->module_version ? pci->module_version : pci->kernel;
}

struct topology_facts {
    bool present;
    size_t n_denied; /* nodes that our device cgroup hides */
    struct mishap mishap;
    struct topology topology;
};

struct gpu_bus_facts {
    bool off_bus;
};

struct gpu_vram_facts {
    bool counted; /* MI300A has no VRAM of its own */
    uint64_t total_bytes, used_bytes;
};

#define TRACKING_PREFIX "github_"

/* What the runner puts into the environment of a job's processes. */
struct job_marks {
    bool is_known; /* its environment could be read, and has not been overwritten */
    bool from_job;
    bool is_untracked; /* a job has emptied or removed its tracking id, to keep it */
    bool from_service; /* it has systemd's INVOCATION_ID */
    char run_id[24];
    uint64_t tracking_digest, runner_digest, temp_digest; /* 0 for a variable that is not there */
};

#define HOLDINGS_MAX 16384

struct holder_facts {
    size_t count;
    /* One process on one logical GPU. */
    struct holding {
        uint32_t gpu_id;
        uint64_t bytes;
        struct process_id process;
        bool exited;
        char name[16];
        struct process_id worker; /* the Runner.Worker that it descends from */
        char container[13], pod[POD_UID_SIZE];
        struct job_marks marks;
    } holdings[HOLDINGS_MAX];
};

#define STRAYS_MAX 16384

/* Processes that may be a job's. The daemon, listeners and workers are not among them, nor are
 * their ancestors and descendants. */
struct stray_facts {
    size_t n_workers;
    struct live_worker {
        struct process_id id;
        uint64_t directory_digest;
    } workers[2 * RUNNERS_MAX];
    size_t count;
    struct stray {
        struct process_id id;
        int32_t parent;
        char name[16];
        uint32_t uid;
        bool in_container;
        struct job_marks marks;
        uint64_t unit_digest; /* 0 outside a service */
        /* The start of its oldest ancestor in the same unit, and with the same tracking id. */
        uint64_t unit_origin_ticks, tracking_origin_ticks;
    } strays[STRAYS_MAX];
};

static inline uint64_t unit_digest(const struct unit_id *unit) {
    return *unit->name
               ? digest_string(DIGEST_START + (unit->of_user ? unit->uid + 1 : 0), unit->name)
               : 0;
}

struct open_facts {
    enum {
        OPEN_ANSWERED,
        OPEN_ASLEEP,
        OPEN_NO_DEVICE,
        OPEN_FAILED
    } outcome;
    int error;
    char path[32];
    char step[48];
    unsigned version_major, version_minor;
    uint64_t vram_bytes;
};

struct access_facts {
    bool other_groups; /* without root, we could not take on the runner's */
    size_t count;
    /* /dev/kfd, then the render node of each node of the live topology. */
    struct device_access {
        uint32_t render_minor;
        int error;
        uint32_t gid, mode;
        char group[32]; /* only on an error */
    } devices[1 + KFD_NODES_MAX];
};

struct gpu_partition_facts {
    char compute[16], memory[16]; /* empty if the GPU has no such mode */
};

struct gpu_ras_facts {
    struct mishap mishap;
    size_t n_retired, n_pending, n_unretirable;
    size_t n_blocks;
    struct ras_block {
        char name[24];
        bool counted;
        uint64_t uncorrectable, corrected, deferred;
    } blocks[24];
};

struct gpu_link_facts {
    uint32_t lanes, deci_gts;         /* at the slot; 0 if not known */
    uint32_t max_lanes, max_deci_gts; /* that both of its ends can do */
    uint64_t busy_percent;            /* just before; read only if the link is below that */
    bool has_aer, has_replays;
    uint64_t corrected, nonfatal, fatal, replays;
};

#define TEMPERATURE_COUNT 3

/* hwmon's labels, in the order of enum metric. */
static inline const char *temperature_name(size_t kind) {
    return (const char *const[TEMPERATURE_COUNT]){"edge", "junction", "mem"}[kind];
}

/* How the driver says that a part lacks a feature. */
static inline bool is_unsupported(int error) {
    return error == -ENOENT || error == -EOPNOTSUPP || error == -EINVAL;
}

struct gpu_sensor_facts {
    bool asleep;
    int metrics_error;
    struct metrics metrics;
    uint64_t watts; /* or METRIC_ABSENT */
    struct temperature {
        int error;
        uint32_t celsius;
        uint32_t throttle_celsius, shutdown_celsius; /* 0 if not known */
    } temperatures[TEMPERATURE_COUNT];
};

struct gpu_tuning_facts {
    char level[32];
    uint32_t cap_watts, default_cap_watts; /* 0 if there is none */
};

#define ROCM_COMPONENTS 3

struct rocm_facts {
    bool present;
    char version[NAME_SIZE]; /* empty if it cannot be told */
    struct rocm_component {
        char name[16], header[48];
        bool has_header;
        char old_place[48]; /* of its headers from before 6.0; empty if nothing is there */
    } components[ROCM_COMPONENTS];
};

#define OPEN_SECRETS_MAX 16

/* The operator's secrets that a job could read. */
struct secret_facts {
    size_t count;
    struct open_secret {
        char path[PATH_SIZE], setting[NAME_SIZE];
        char runner[RUNNER_NAME_SIZE]; /* whose user can; empty if any user can */
    } secrets[OPEN_SECRETS_MAX];
};

struct clock_facts {
    bool synchronised;
    uint64_t wall_usec;
};

struct limit_facts {
    uint64_t total_bytes, available_bytes;
    uint64_t n_tasks, pid_max, threads_max;
};

struct inotify_facts {
    bool out_of_instances, out_of_watches;
};

#define FOUND_RUNNERS_MAX RUNNERS_MAX

struct listener_facts {
    size_t n_hidden; /* another user's, when we are not root */
    size_t count;
    struct listener {
        struct process_id id;
        char directory[PATH_SIZE];
        struct process_id twin; /* one more on the same folder */
        char pod[POD_UID_SIZE];
        bool runs_as_owner;
        struct unit_id unit; /* the service that it runs in, which need not be its own */
    } listeners[FOUND_RUNNERS_MAX];
};

struct unit_facts {
    size_t count;
    struct runner_unit {
        struct unit_id id;
        char directory[PATH_SIZE]; /* empty if the unit does not look like a runner's */
        char user[NAME_SIZE], group[NAME_SIZE], supplementary_groups[512];
        enum service_state state;
        bool has_gate;
        struct variables variables;
    } units[FOUND_RUNNERS_MAX];
};

static inline const struct runner_unit *unit_facts_find(const struct unit_facts *found,
                                                        const struct unit_id *id) {
    for (size_t i = 0; found && i < found->count; i++)
        if (unit_id_equal(&found->units[i].id, id))
            return &found->units[i];
    return NULL;
}

struct account_facts {
    char real_directory[PATH_SIZE];
    uid_t folder_owner;
    char user[NAME_SIZE];
    char home[PATH_SIZE];
    bool in_database;
    struct credentials configured; /* what the runner would get if it started now */
};

struct runner_process_facts {
    struct process_id stand_in; /* none, if it has exited */
    struct process_id worker;
    struct credentials credentials;
    struct variables inherited, of_worker;
};

#define ENV_REMARKS_MAX 16

struct runner_file_facts {
    struct process_id listener; /* for which env_newer holds */
    int env_error;              /* 0 for a missing .env too */
    unsigned env_fatal_line;
    bool env_newer;
    uint64_t env_digest; /* of all that the runner, and not we, will act on */
    size_t n_remarks;
    struct env_remark {
        unsigned line;
        enum env_oddity oddity;
        char name[NAME_SIZE];
    } remarks[ENV_REMARKS_MAX];
    int hook_errors[2]; /* started, completed */

    char agent_name[NAME_SIZE];
    char work_folder[PATH_SIZE];
    bool ephemeral;
    char docker_label[DOCKER_LABEL_SIZE]; /* that the runner gives its containers and networks */

    bool in_pod;
    size_t n_pod_minors;
    uint16_t pod_minors[KFD_NODES_MAX];

    struct variables env;
};

/* What a listener's log says of its session with GitHub. */
struct session_facts {
    struct process_id listener;
    bool is_missing, has_conflict;
};

struct disk_facts {
    int error; /* of reaching the path */
    uint64_t total_bytes, free_bytes;
    uint64_t total_inodes, free_inodes;
    int write_error;
};

static inline bool disk_fails(const struct disk_limits *limits, const struct disk_facts *disk) {
    return limit_is_below(&limits->fail_below, disk->free_bytes, disk->total_bytes) ||
           (disk->total_inodes > 0 &&
            limit_is_below(&limits->inodes_fail_below, disk->free_inodes, disk->total_inodes));
}

/* Whether it takes its runner out. Root's limits must agree, since a job could set its own so as to
 * have things removed. */
static inline bool place_is_full(const struct place *place, const struct disk_facts *disk) {
    return disk && disk->error == 0 && disk->total_bytes > 0 && disk_fails(&place->limits, disk) &&
           disk_fails(&place->roots_limits, disk);
}

static inline bool runner_has_full_disk(const struct runner *runner) {
    FOR_EACH(place, runner->places.items, runner->places.count)
        if (place->samples[PROBE_disk] && place_is_full(place, place->samples[PROBE_disk]->facts))
            return true;
    return false;
}

struct workspace_facts {
    bool present;
    bool whole; /* the walk was not cut short */
    uint64_t n_entries, n_foreign;
    char example[256];
    uint32_t example_uid;
    uint64_t changed_wall_usec; /* of the newest such folder */
};

#define SHM_PATH "/dev/shm"
#define SHM_FILES_MAX 4096

/* What the runner's user has made at its top since the runner's oldest known job began. */
struct shm_facts {
    size_t count;
    struct shm_file {
        char name[256];
        bool is_folder;
        uint64_t bytes, born_wall_usec;
    } files[SHM_FILES_MAX];
};

struct docker_config_facts {
    enum {
        DOCKER_CONFIG_ABSENT,
        DOCKER_CONFIG_GOOD,
        DOCKER_CONFIG_UNREADABLE,
        DOCKER_CONFIG_MALFORMED,
        DOCKER_CONFIG_UNSAVABLE,
    } state;
    int error;
    char path[PATH_SIZE];
    char detail[160];
};

#define DOCKER_DEFAULT_SOCKET "/var/run/docker.sock"

/* How a request to the engine went. */
struct docker_outcome {
    enum {
        DOCKER_ANSWERED,
        DOCKER_UNUSED,      /* nothing names an engine, and the default socket is missing */
        DOCKER_UNSUPPORTED, /* such as ssh:// */
        DOCKER_BAD_ENDPOINT,
        DOCKER_STOPPED,
        DOCKER_ON_DEMAND, /* socket-activated, and not yet started since boot */
        DOCKER_UNREACHABLE,
        DOCKER_REFUSED, /* with an HTTP status */
    } kind;
    int error;
    long http_status;
    char endpoint[256];
};

struct docker_ping_facts {
    struct docker_outcome outcome;
    uint32_t socket_gid;
    char socket_group[32]; /* only if access was denied */
};

#define GID_RANGES_MAX 32
#define ADDRESS_POOLS_MAX 32

struct docker_info_facts {
    struct docker_outcome outcome;
    char version[NAME_SIZE];
    bool pinged;    /* so the outcome is that of /version */
    bool described; /* /info answered too */
    bool podman, rootless, containerd_store;
    char root_directory[PATH_SIZE]; /* empty for a remote engine */
    char containerd_socket[108];    /* only newer engines tell */
    size_t n_gid_ranges;
    struct gid_range {
        uint32_t inside, outside, count;
    } gid_ranges[GID_RANGES_MAX];
    size_t n_pools; /* 0 unless they are configured */
    struct address_pool {
        uint32_t base, prefix, network_prefix;
    } pools[ADDRESS_POOLS_MAX];
};

#define SUBNETS_MAX 4096
#define NETWORKS_MAX 64
#define CONTAINERS_MAX 4096

/* What ties a container or a network to this runner. Labels that came with the image do not. */
struct docker_marks {
    uint64_t created_wall_usec;
    struct process_id job; /* from our label */
    bool job_alive;
    bool is_exact;                 /* its time is not cut to a second */
    bool of_others;                /* it bears another runner's mark */
    char label[DOCKER_LABEL_SIZE]; /* the runner's own */
};

struct container_facts {
    struct docker_outcome outcome;
    bool is_local, is_roots;
    struct process_id worker; /* that was alive after the listing */
    uint64_t worker_wall_usec;
    struct process_id job_with_vanished; /* it is over, and a container came and went during it */
    size_t n_listed, n_subnets, n_networks;
    uint32_t subnets[SUBNETS_MAX]; /* the first IPv4 address of each network */
    /* Only those that bear a mark, or that only such containers use. */
    struct network {
        char id[CONTAINER_ID_SIZE], name[NAME_SIZE];
        struct docker_marks marks;
        bool serves_marked;
    } networks[NETWORKS_MAX];
    size_t count;
    /* Only those that bear a mark, are stuck, or run and may be from one of the runner's jobs. */
    struct container {
        char id[CONTAINER_ID_SIZE], name[NAME_SIZE];
        bool running, stuck, mounts_workspace;
        /* These are looked up only where they can matter. */
        bool restarts; /* it has a restart policy, or may have */
        bool has_user;
        struct container_user user;
        struct docker_marks marks;
    } containers[CONTAINERS_MAX];
};

#define CONTAINERD_SOCKETS_MAX 32

/* The containerd processes that are running: where each listens, and where it keeps its data. */
struct containerd_facts {
    size_t count;
    struct containerd_socket {
        char path[108], root[PATH_SIZE];
    } sockets[CONTAINERD_SOCKETS_MAX];
};

#define IMAGES_MAX 8192

struct image_facts {
    struct docker_outcome outcome;
    size_t count;
    struct image {
        char id[80], name[128];
        uint64_t bytes, shared_bytes, created_wall_usec;
        uint64_t tags_digest;    /* 0 if it has no tag */
        uint64_t used_wall_usec; /* by the engine's last events; 0 if none names it */
        bool in_use, kept;
        bool is_pulled; /* under each of its tags, as far as the engine still shows */
        bool is_named;  /* in [cleanup] prune_images */
    } images[IMAGES_MAX];
};

/* The number by which a rootless container knows a host group, or -ENOENT. */
static inline int64_t docker_translate_gid(const struct docker_info_facts *engine, uint32_t gid) {
    FOR_EACH(range, engine->gid_ranges, engine->n_gid_ranges)
        if (gid >= range->outside && gid - range->outside < range->count)
            return range->inside + (gid - range->outside);
    return -ENOENT;
}

#define DEFINE_FACTS_GETTER(symbol, type)                                            \
    static inline const struct type *facts_##symbol(const struct subject *subject) { \
        const struct sample *sample = subject_sample(subject, PROBE_##symbol);       \
        return sample ? sample->facts : NULL;                                        \
    }
/* facts_pci(subject) and so on: the latest facts, or NULL. */
PROBE_LIST(DEFINE_FACTS_GETTER)
#undef DEFINE_FACTS_GETTER

/* What shapes a runner does not change because a probe has failed. */
static inline const struct runner_file_facts *last_runner_files(const struct subject *subject) {
    const struct sample *sample = subject_sample(subject, PROBE_runner_files);

    return sample ? sample->last_facts : NULL;
}

/* The workspace, as the runner's registration spells it. */
static inline const char *runner_work_folder(const struct subject *subject) {
    const struct runner_file_facts *files = last_runner_files(subject);

    return files && *files->work_folder ? files->work_folder : "_work";
}

/* Its path as the runner's jobs see it, in RUNNER_TEMP and in their containers' mounts. */
static inline char *runner_workspace(const struct subject *subject) {
    const struct account_facts *account = facts_account(subject);
    const char *work = runner_work_folder(subject);

    if (*work == '/')
        return xstrdup(work);
    return xasprintf("%s/%s", account ? account->real_directory : subject->runner->directory, work);
}

/* Whether its listener has tried to open a session, and has none. */
static inline bool runner_lacks_session(const struct subject *subject) {
    const struct session_facts *session = facts_session(subject);

    return session && session->is_missing &&
           process_id_equal(session->listener, subject->runner->listener);
}
