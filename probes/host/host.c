/* Probes of how the host is set up: its clock, the limits that make jobs fail in odd ways, the
 * settings that matter to its GPUs, and its RDMA ports. None of them touches a GPU. */
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/timex.h>

#include "common/file.h"
#include "probes/facts.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

/* The kernel's estimate of its clock's error stops growing here. systemd too takes that, and not
 * STA_UNSYNC, to mean unsynchronised. */
#define UNSYNCHRONISED_ERROR_USEC 16000000

static int observe_clock(const struct subject *subject, void *facts) {
    struct clock_facts *clock = facts;
    struct timex state = {0};

    probe_note("the kernel's clock");
    if (adjtimex(&state) < 0)
        return negative_errno();
    clock->synchronised = state.maxerror < UNSYNCHRONISED_ERROR_USEC;
    clock->wall_usec = (uint64_t)MAX(state.time.tv_sec, 0) * USEC_PER_SEC;
    return 0;
}

/* The number after `marker`, or with "" the first. */
static int read_number(const char *path, const char *marker, uint64_t *ret) {
    char content[8192];

    probe_note("%s", path);
    int r = file_read_small(AT_FDCWD, path, content, sizeof(content));
    if (r < 0)
        return r;

    const char *at = strstr(content, marker);
    if (!at)
        return -EBADMSG;
    *ret = strtoull(at + strlen(marker), NULL, 10);
    return 0;
}

static int observe_limits(const struct subject *subject, void *facts) {
    struct limit_facts *limits = facts;
    int r = read_number("/proc/meminfo", "MemTotal:", &limits->total_bytes);

    if (r >= 0)
        r = read_number("/proc/meminfo", "MemAvailable:", &limits->available_bytes);
    if (r >= 0)
        r = read_number("/proc/loadavg", "/", &limits->n_tasks);
    if (r >= 0)
        r = read_number("/proc/sys/kernel/pid_max", "", &limits->pid_max);
    if (r >= 0)
        r = read_number("/proc/sys/kernel/threads-max", "", &limits->threads_max);
    limits->total_bytes *= KIB;
    limits->available_bytes *= KIB;
    return r;
}

/* Tries to make an instance and a watch. The limits are for each user, and counting a user's
 * instances would take a walk of all of /proc. */
static int observe_inotify(const struct subject *subject, void *facts) {
    struct inotify_facts *inotify = facts;

    probe_note("inotify");
    /* The descriptor is left to the child's exit, since closing it waits some 10 ms for the kernel.
     */
    int fd = inotify_init1(IN_CLOEXEC);
    inotify->out_of_instances = fd < 0 && errno == EMFILE;
    inotify->out_of_watches =
        fd >= 0 && inotify_add_watch(fd, "/", IN_DELETE_SELF) < 0 && errno == ENOSPC;
    return 0;
}

const struct probe probe_clock = {
    .name = "clock",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe_clock,
};

const struct probe probe_limits = {
    .name = "limits",
    .per = PER_NODE,
    .rounds = 1,
    .observe = observe_limits,
};

const struct probe probe_inotify = {
    .name = "inotify",
    .per = PER_RUNNER,
    .rounds = 6,
    .as_runner = true,
    .after = PROBE_BIT(runner_files),
    .observe = observe_inotify,
};

static int observe_numa(const struct subject *subject, void *facts) {
    struct numa_facts *numa = facts;
    uint64_t mode = 0;
    int r = sysfs_read_u64(&mode, "/proc/sys/kernel/numa_balancing");

    /* The other bit only moves pages between tiers of memory. */
    numa->is_balancing = mode & 1;
    return r == -ENOENT ? 0 : r;
}

/* The driver keeps both values from when it started the GPU, so reading them neither wakes the GPU
 * nor asks its firmware. KFD's unique id would not do, as it may be that of a partition. */
static struct gpu_identity read_identity(const char *address) {
    struct gpu_identity identity = {0};
    char text[GPU_SERIAL_SIZE];
    uint64_t number;
    int r = sysfs_read(text, sizeof(text), PCI_DEVICES "/%s/unique_id", address);

    if (r >= 0)
        r = parse_u64(text, 16, &identity.unique_id);
    /* Half an identity could be taken for that of another die on the same board. */
    if (r < 0 && r != -ENOENT && r != -ENODATA)
        return (struct gpu_identity){0};

    /* Where it cannot read the board's EEPROM, the driver gives the unique id here, even if 0. */
    if (sysfs_read(text, sizeof(text), PCI_DEVICES "/%s/serial_number", address) >= 0 &&
        is_made_of(text, "-_./ ") &&
        !(parse_u64(text, 16, &number) >= 0 && (number == identity.unique_id || number == 0)))
        COPY_STRING(identity.serial, text);
    return identity;
}

static int observe_gpu(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    struct gpu_setup_facts *setup = facts;

    sysfs_read(setup->iommu_mode, sizeof(setup->iommu_mode), PCI_DEVICES "/%s/iommu_group/type",
               address);
    for (size_t part = 0; part < FIRMWARE_PARTS; part++)
        sysfs_read(setup->firmware[part], sizeof(setup->firmware[part]), PCI_DEVICES "/%s/%s",
                   address, firmware_file(part));
    setup->identity = read_identity(address);
    return 0;
}

const struct probe probe_numa = {
    .name = "numa",
    .per = PER_NODE,
    .rounds = 6,
    .observe = observe_numa,
};

const struct probe probe_gpu_setup = {
    .name = "gpu-setup",
    .per = PER_GPU,
    .rounds = 6,
    .observe = observe_gpu,
};

#define ADAPTERS "/sys/class/infiniband"

static void read_ports(const char *adapter, struct rdma_facts *rdma) {
    _cleanup_closedir_ DIR *ports = NULL;

    if (sysfs_open_directory(&ports, ADAPTERS "/%s/ports", adapter) < 0)
        return;
    for (const char *number; rdma->count < RDMA_PORTS_MAX && (number = directory_next(ports));) {
        struct rdma_port *port = &rdma->ports[rdma->count++];
        char state[32] = "", rate[64] = "";

        /* "4: ACTIVE", and "400 Gb/sec (4X NDR)". */
        sysfs_read(state, sizeof(state), ADAPTERS "/%s/ports/%s/state", adapter, number);
        sysfs_read(rate, sizeof(rate), ADAPTERS "/%s/ports/%s/rate", adapter, number);
        PRINT_STRING(port->name, "%s port %s", adapter, number);
        COPY_STRING(port->state, *state ? state + strspn(state, DIGITS ": ") : "unreadable");
        port->is_up = after_prefix(port->state, "ACTIVE");

        double gbps = strtod(rate, NULL);
        port->deci_gbps = gbps > 0 && gbps < 1e6 ? (uint64_t)(gbps * 10) : 0;
    }
}

static int compare_ports(const void *a, const void *b) {
    return strverscmp(((const struct rdma_port *)a)->name, ((const struct rdma_port *)b)->name);
}

/* Lists the ports of the InfiniBand and RoCE adapters. */
static int observe_rdma(const struct subject *subject, void *facts) {
    _cleanup_closedir_ DIR *adapters = NULL;
    struct rdma_facts *rdma = facts;
    int r = sysfs_open_directory(&adapters, ADAPTERS);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (const char *adapter; (adapter = directory_next(adapters));)
        read_ports(adapter, rdma);
    qsort(rdma->ports, rdma->count, sizeof(rdma->ports[0]), compare_ports);
    return 0;
}

DEFINE_USED_SIZE(rdma_facts, ports, count)

const struct probe probe_rdma = {
    .name = "rdma",
    .per = PER_NODE,
    .rounds = 3,
    .observe = observe_rdma,
    .used_size = rdma_facts_size,
};
