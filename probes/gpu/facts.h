/* What the GPU probes observe. */
#pragma once

#include "probes/gpu/metrics.h"
#include "probes/gpu/models.h"
#include "probes/runner/facts.h"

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

#define HOLDINGS_MAX 16384

struct holder_facts {
    size_t count;
    /* What one process holds on one logical GPU. */
    struct holding {
        uint32_t gpu_id;
        uint64_t bytes;
        struct process_id process;
        /* If not 0, the process is an heir, and this is the pid under which KFD lists the memory.
         * The first of several heirs has all of the bytes. */
        int64_t dead_parent;
        bool exited;
        char state;       /* as `ps` shows it */
        bool is_graphics; /* the process uses the GPU through DRM alone */
        /* The state is D, but the process provably waits for something else than the driver. */
        bool waits_elsewhere;
        bool has_queue;
        bool is_our_test;
        char name[16];
        struct process_id worker; /* the Runner.Worker that it descends from */
        uint64_t start_wall_usec; /* set only for a process in a container */
        char container[13], pod[POD_UID_SIZE];
        struct job_marks marks;
    } holdings[HOLDINGS_MAX];
};

/* What the built-in test needs. */
struct rocr_facts {
    char helper[PATH_SIZE], library[PATH_SIZE]; /* each empty if there is none */
    uint64_t identity;                          /* changes with either file */
};

struct open_facts {
    enum {
        OPEN_ANSWERED,
        OPEN_ASLEEP,
        OPEN_IN_USE,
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
        char group[32]; /* set only if there is an error */
    } devices[1 + KFD_NODES_MAX];
};

struct gpu_partition_facts {
    char compute[16], memory[16]; /* empty if the GPU has no such mode */
};

struct gpu_ras_facts {
    bool asleep;
    struct mishap mishap;
    bool pages_unread;
    size_t n_retired, n_pending, n_unretirable;
    size_t n_blocks;
    struct ras_block {
        char name[24];
        bool counted;
        uint64_t uncorrectable, corrected, deferred;
    } blocks[24];
};

struct gpu_link_facts {
    bool asleep;
    uint32_t lanes, deci_gts;         /* of the link at the slot; 0 if not known */
    uint32_t max_lanes, max_deci_gts; /* the most that both ends can do */
    uint64_t busy_percent;            /* read only if the link is below its maximum */
    bool has_aer, has_replays;
    uint64_t corrected, nonfatal, fatal, replays;
};

#define TEMPERATURE_COUNT 3

/* hwmon's labels, in the sequence of enum metric. */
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

#define FIRMWARE_PARTS 4
struct gpu_setup_facts {
    char iommu_mode[16];               /* empty without an IOMMU */
    char firmware[FIRMWARE_PARTS][40]; /* empty where it is not told */
    struct gpu_identity identity;      /* unknown during a reset, on some drivers */
};

static inline const char *firmware_file(size_t part) {
    return (const char *const[FIRMWARE_PARTS]){"vbios_version", "fw_version/smc_fw_version",
                                               "fw_version/sos_fw_version",
                                               "fw_version/mec_fw_version"}[part];
}
