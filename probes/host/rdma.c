/* The ports of the host's InfiniBand and RoCE adapters. */

#include <stdlib.h>

#include "common/file.h"
#include "probes/facts.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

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

static int observe(const struct subject *subject, void *facts) {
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
    .observe = observe,
    .used_size = used_size,
};
