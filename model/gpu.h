/* GPUs, physical and logical, and a runner's share of them. KFD lists each partition as a node of
 * its own, but faults and holds belong to the physical GPU, which is known by its PCI address. */
#pragma once

#include "config/gpu-list.h"
#include "model/sample.h"

#define GPUS_MAX 64
#define KFD_NODES_MAX 256
#define PARTITIONS_MAX 32
#define DEVICE_ID_SIZE 24

/* A logical GPU: a whole device or one partition of it. */
struct kfd_node {
    char address[PCI_ADDRESS_SIZE];
    char device[DEVICE_ID_SIZE]; /* the device plugin's name for it; empty if that is not known */
    uint32_t partition;
    uint32_t render_minor, gpu_id, device_id;
    uint32_t gfx_version, wavefront, compute_units, compute_dies;
    uint64_t unique_id, hive_id, memory_bytes;
};

/* The logical GPUs in KFD's sequence, which is also how ROCm numbers them. */
struct topology {
    size_t count;
    struct kfd_node nodes[KFD_NODES_MAX];
};

/* A physical GPU that KFD lists, that is on the bus, or that we remember. */
struct gpu {
    char address[PCI_ADDRESS_SIZE];
    uint32_t device_id;
    const struct kfd_node *node; /* its first partition; NULL if KFD does not list the GPU */
    size_t n_partitions;
    bool remembered;
    bool seen;          /* KFD has listed it since the driver was loaded */
    bool excused;       /* the operator has accepted the node without it */
    bool has_other_use; /* given to another driver, or a display card that never computed */
    struct sample *samples[PROBE_COUNT];

    /* placement.c decides the rest in each pass. */
    bool has_fault;           /* a check of this GPU, or of all GPUs, fails */
    bool has_failed_test;     /* one such fault is the result of the built-in test */
    bool is_out;              /* the GPU has a fault or a hold, or awaits a test */
    bool is_kept_from_pods;   /* out or excused, and the mode lets us act on that */
    const char *test_spoiler; /* why a test now would prove nothing, or hide a fault; or NULL */
};

static inline bool gpus_share_hive(const struct gpu *a, const struct gpu *b) {
    return a->node && b->node && a->node->hive_id && a->node->hive_id == b->node->hive_id;
}

/* Logical GPUs, as indices into a topology, in the sequence in which a job numbers them. */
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
    bool by_index;             /* any missing GPU changes what the list means */
    bool sees_others;          /* a privileged pod has every render node */
    struct selection selected; /* in the live topology */
    struct selection visible;  /* what ROCm shows a job that runs on the host */
    size_t n_before_hip;       /* GPUs that ROCr shows, before HIP's variables narrow them */
    struct selection intended; /* `selected`, as it would be in the remembered topology */

    bool is_numbered;       /* an index or a minor is used, whose meaning a change of partition mode
                               alters */
    bool shifted;           /* the two selections differ */
    const char *bad_source; /* a list with an entry that names no GPU, or NULL */
    char bad_entry[48];
    uint32_t touched[GPUS_MAX]; /* for each GPU, the partitions that either selection has */
};

static inline bool selection_has(const struct selection *selection, size_t node) {
    return memchr(selection->nodes, (int)node, selection->count);
}
