/* What is observed of the host and its disks. */
#pragma once

#include "model/world.h"

#define ROCM_COMPONENTS 3

struct rocm_facts {
    bool present;
    char prefix[256];      /* where its lib and include are */
    char broken_link[256]; /* a link that leads nowhere; or empty */
    bool is_unlinked;      /* [rocm] path is missing, and this is a release beside it */
    bool has_runtime;
    bool is_hollow; /* it has a release's name or compiler, and neither its version file nor its
                       runtime */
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
        char runner[RUNNER_NAME_SIZE]; /* whose user can read it; empty if any user can */
    } secrets[OPEN_SECRETS_MAX];
};

struct numa_facts {
    bool is_balancing;
};

#define RDMA_PORTS_MAX 128
struct rdma_facts {
    size_t count;
    struct rdma_port {
        char name[80]; /* such as "mlx5_0 port 1" */
        char state[24];
        bool is_up;
        uint64_t deci_gbps;
    } ports[RDMA_PORTS_MAX];
};

struct clock_facts {
    bool synchronised;
    uint64_t wall_usec;
};

struct limit_facts {
    uint64_t total_bytes, available_bytes;
    uint64_t n_tasks, pid_max, threads_max;
};

#define NETWORK_LINKS_MAX 128

/* The kernel's counts since boot. */
struct strain_facts {
    bool has_pressure;
    uint64_t waited_usec[PRESSURE_KINDS];
    size_t n_links;
    struct network_link {
        char name[16];
        uint64_t n_drops;
    } links[NETWORK_LINKS_MAX];
};

struct inotify_facts {
    bool out_of_instances, out_of_watches;
};

struct disk_facts {
    int error; /* why the path cannot be reached, or 0 */
    uint64_t total_bytes, free_bytes;
    uint64_t total_inodes, free_inodes;
    int write_error;
};

/* A place as root finds it, through the host's mounts. */
struct host_disk_facts {
    bool is_mount_point, is_unmounted; /* both false if that cannot be told */
    int io_error;
};

static inline bool disk_fails(const struct disk_limits *limits, const struct disk_facts *disk) {
    return limit_is_below(&limits->fail_below, disk->free_bytes, disk->total_bytes) ||
           (disk->total_inodes > 0 &&
            limit_is_below(&limits->inodes_fail_below, disk->free_inodes, disk->total_inodes));
}

/* Whether the place is full enough to take its runner out. Root's limits must agree, since a job
 * could set its own so as to have things removed. */
static inline bool place_is_full(const struct place *place, const struct disk_facts *disk) {
    return place->is_failing && disk && disk->error == 0 && disk->total_bytes > 0 &&
           disk_fails(&place->limits, disk) && disk_fails(&place->roots_limits, disk);
}

static inline bool runner_has_full_disk(const struct runner *runner) {
    FOR_EACH(place, runner->places.items, runner->places.count)
        if (place->samples[PROBE_disk] && place_is_full(place, place->samples[PROBE_disk]->facts))
            return true;
    return false;
}

#define SHM_PATH "/dev/shm"
#define SHM_FILES_MAX 4096

/* What the runner's user has made at the top of /dev/shm since the runner's oldest known job began.
 */
struct shm_facts {
    size_t count;
    struct shm_file {
        char name[256];
        bool is_folder;
        uint64_t bytes, born_wall_usec;
    } files[SHM_FILES_MAX];
};
