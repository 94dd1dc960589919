/* What is observed of a runner's engine. */
#pragma once

#include "model/world.h"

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
    enum docker_outcome_kind {
        DOCKER_ANSWERED,
        DOCKER_UNUSED,      /* nothing names an engine, and the default socket is missing */
        DOCKER_UNSUPPORTED, /* such as ssh:// */
        DOCKER_BAD_ENDPOINT,
        DOCKER_STOPPED,
        DOCKER_ON_DEMAND, /* socket-activated, and not yet started since boot */
        DOCKER_UNASKED,   /* systemd did not say in time whether that would wake it */
        DOCKER_UNREACHABLE,
        DOCKER_REFUSED, /* with an HTTP status */
    } kind;
    int error;
    long http_status;
    char endpoint[256];
};

struct docker_ping_facts {
    uint64_t socket_id; /* the same for all who reach one engine; 0 unless it answered on a Unix
                           socket */
    char asked_from[CONTAINER_ID_SIZE]; /* the runner's container; empty on the host */
    struct docker_outcome outcome;
    uint64_t started_wall_usec; /* when the engine started; 0 unless it answered on a Unix socket */
    uint32_t socket_gid;
    char socket_group[32];     /* only if access was denied, as is the next */
    char rootless_socket[108]; /* of the user's own engine, if that is live */
};

#define GID_RANGES_MAX 32
#define ADDRESS_POOLS_MAX 32

struct docker_info_facts {
    struct docker_outcome outcome;
    char version[NAME_SIZE];
    bool pinged;    /* if so, `outcome` is that of /version */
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
    bool is_exact;                 /* the creation time is finer than a second */
    bool of_others;                /* another runner's mark is on it too */
    char label[DOCKER_LABEL_SIZE]; /* that the runner itself gives, or empty */
};

struct container_facts {
    struct docker_outcome outcome;
    bool is_local, is_roots;
    struct process_id worker; /* that was alive after the listing */
    uint64_t worker_wall_usec;
    struct process_id job_with_vanished;        /* is over, and a container of its has gone */
    bool job_ran_container, job_ran_on_network; /* of a job that is over, until it is tidied */
    /* The running job's containers in which the kernel has killed for memory. They may be gone. */
    size_t n_killed;
    struct killed_container {
        char id[CONTAINER_ID_SIZE];
    } killed[MEMORY_KILLS_KEPT];
    size_t n_listed, n_subnets, n_networks;
    uint32_t subnets[SUBNETS_MAX]; /* the first IPv4 address of each network */
    /* The networks that bear a mark, or that only marked containers use. */
    struct network {
        char id[CONTAINER_ID_SIZE], name[NAME_SIZE];
        struct docker_marks marks;
        bool serves_marked;
    } networks[NETWORKS_MAX];
    size_t count;
    /* The containers that bear a mark, are stuck, or run and may be from one of the runner's jobs.
     */
    struct container {
        char id[CONTAINER_ID_SIZE], name[NAME_SIZE];
        bool running, stuck, mounts_workspace;
        /* The next three members are looked up only where they can matter. */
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

#define IMAGE_RUNS_MAX 1024

struct image_facts {
    struct docker_outcome outcome;
    /* Which of the runners' latest jobs has run which image, by their containers' labels. */
    size_t n_runs;
    struct image_run {
        size_t image; /* an index into `images` */
        struct process_id job;
        uint64_t wall_usec; /* of the latest such run */
    } runs[IMAGE_RUNS_MAX];
    size_t count;
    struct image {
        char id[80], name[128];
        uint64_t bytes, shared_bytes, created_wall_usec;
        uint64_t tags_digest; /* 0 if it has no tag */
        size_t n_tags;
        uint64_t pulled_wall_usec,
            tagged_wall_usec;    /* by the engine's last events; 0 if none tells */
        uint64_t used_wall_usec; /* by the engine's last events; 0 if none names it */
        bool in_use, kept;
        bool is_pulled;  /* under each of its tags, as far as the engine still shows */
        bool is_brought; /* loaded or imported, so no build would make it again */
        bool is_named;   /* in [cleanup] prune_images */
    } images[IMAGES_MAX];
};

/* The number by which a rootless container knows a host group, or -ENOENT. */
static inline int64_t docker_translate_gid(const struct docker_info_facts *engine, uint32_t gid) {
    FOR_EACH(range, engine->gid_ranges, engine->n_gid_ranges)
        if (gid >= range->outside && gid - range->outside < range->count)
            return range->inside + (gid - range->outside);
    return -ENOENT;
}
