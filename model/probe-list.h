/* The list of probes. Each is defined in probes/ as probe_<symbol>, and fills the struct named
 * here, from facts.h. Within a child, probes of equal cost run in this sequence. */
#pragma once

#include "common/macro.h"

#define PROBE_LIST(PROBE)                       \
    PROBE(pci, pci_facts)                       \
    PROBE(topology, topology_facts)             \
    PROBE(runner_process, runner_process_facts) \
    PROBE(gpu_bus, gpu_bus_facts)               \
    PROBE(gpu_vram, gpu_vram_facts)             \
    PROBE(holders, holder_facts)                \
    PROBE(listeners, listener_facts)            \
    PROBE(strays, stray_facts)                  \
    PROBE(pods, pod_facts)                      \
    PROBE(units, unit_facts)                    \
    PROBE(account, account_facts)               \
    PROBE(containerd, containerd_facts)         \
    PROBE(rocm, rocm_facts)                     \
    PROBE(rocr, rocr_facts)                     \
    PROBE(secrets, secret_facts)                \
    PROBE(clock, clock_facts)                   \
    PROBE(limits, limit_facts)                  \
    PROBE(strain, strain_facts)                 \
    PROBE(numa, numa_facts)                     \
    PROBE(rdma, rdma_facts)                     \
    PROBE(gpu_setup, gpu_setup_facts)           \
    PROBE(gpu_link, gpu_link_facts)             \
    PROBE(gpu_partition, gpu_partition_facts)   \
    PROBE(gpu_tuning, gpu_tuning_facts)         \
    PROBE(gpu_sensors, gpu_sensor_facts)        \
    PROBE(gpu_ras, gpu_ras_facts)               \
    PROBE(gpu_open, open_facts)                 \
    PROBE(kfd_open, open_facts)                 \
    PROBE(host_disk, host_disk_facts)           \
    PROBE(runner_files, runner_file_facts)      \
    PROBE(programs, program_facts)              \
    PROBE(gpu_access, access_facts)             \
    PROBE(disk, disk_facts)                     \
    PROBE(docker_config, docker_config_facts)   \
    PROBE(inotify, inotify_facts)               \
    PROBE(session, session_facts)               \
    PROBE(docker_ping, docker_ping_facts)       \
    PROBE(shm, shm_facts)                       \
    PROBE(containers, container_facts)          \
    PROBE(docker_info, docker_info_facts)       \
    PROBE(workspace, workspace_facts)           \
    PROBE(images, image_facts)

#define PROBE_ENUMERATOR(symbol, facts) PROBE_##symbol,
enum probe_id {
    PROBE_LIST(PROBE_ENUMERATOR) PROBE_COUNT
};
#undef PROBE_ENUMERATOR

#define PROBE_BIT(symbol) BIT(PROBE_##symbol)

/* The kind of subject that a probe observes or a check judges. */
enum per {
    PER_NODE,
    PER_GPU,
    PER_RUNNER,
    PER_PLACE,
    PER_SITE, /* checks only */
};
