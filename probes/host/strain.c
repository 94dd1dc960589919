/* Probes the kernel's counters of what slows or cuts off jobs: the time that tasks have waited for
 * CPU, memory and I/O, and how often each network link has dropped. Counters also show what began
 * and ended between two samples. The probe is quick, so each job has a sample from either hook. */
#include <stdlib.h>

#include "probes/probe.h"
#include "probes/sysfs.h"

#define INTERFACES "/sys/class/net"

/* The files are missing, or refuse to be read, in a kernel that was booted without PSI. */
static bool read_pressure(uint64_t waited_usec[static PRESSURE_KINDS]) {
    /* Some task waits for I/O whenever a disk is busy, so there only the time counts in which no
     * task could run. */
    static const struct {
        const char *file, *line;
    } sources[PRESSURE_KINDS] = {
        [PRESSURE_CPU] = {.file = "cpu", .line = "some "},
        [PRESSURE_MEMORY] = {.file = "memory", .line = "some "},
        [PRESSURE_IO] = {.file = "io", .line = "full "},
    };

    for (size_t i = 0; i < PRESSURE_KINDS; i++) {
        char content[256];

        if (sysfs_read(content, sizeof(content), "/proc/pressure/%s", sources[i].file) < 0)
            return false;

        const char *total = strstr(strstr(content, sources[i].line) ?: "", "total=");
        if (!total)
            return false;
        waited_usec[i] = strtoull(total + strlen("total="), NULL, 10);
    }
    return true;
}

/* Only links with a device behind them count, since containers' virtual ones come and go. */
static void read_links(struct strain_facts *strain) {
    _cleanup_closedir_ DIR *folder = NULL;

    if (sysfs_open_directory(&folder, INTERFACES) < 0)
        return;
    for (const char *name;
         strain->n_links < NETWORK_LINKS_MAX && (name = directory_next(folder));) {
        struct network_link link = {0};
        struct stat status;

        if (sysfs_stat(&status, INTERFACES "/%s/device", name) >= 0 &&
            COPY_STRING(link.name, name) &&
            sysfs_read_u64(&link.n_drops, INTERFACES "/%s/carrier_down_count", name) >= 0)
            strain->links[strain->n_links++] = link;
    }
}

static int observe(const struct subject *subject, void *facts) {
    struct strain_facts *strain = facts;

    strain->has_pressure = read_pressure(strain->waited_usec);
    read_links(strain);
    return 0;
}

DEFINE_USED_SIZE(strain_facts, links, n_links)

const struct probe probe_strain = {
    .name = "strain",
    .per = PER_NODE,
    .observe = observe,
    .used_size = strain_facts_size,
};
