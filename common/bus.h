/* Asks systemd about units, over D-Bus. The calls block, so in the daemon only children make
 * them. */
#pragma once

#include <systemd/sd-bus.h>

#include "common/text.h"

#define SYSTEMD_NAME "org.freedesktop.systemd1"
#define SYSTEMD_PATH "/org/freedesktop/systemd1"
#define SYSTEMD_MANAGER SYSTEMD_NAME ".Manager"
#define SYSTEMD_UNIT SYSTEMD_NAME ".Unit"
#define SYSTEMD_SERVICE SYSTEMD_NAME ".Service"
#define SYSTEMD_SOCKET SYSTEMD_NAME ".Socket"

#define _cleanup_bus_ _cleanup_(bus_release)
#define _cleanup_message_ _cleanup_(sd_bus_message_unrefp)

/* A unit of the system's service manager or of one user's. An empty name means none. */
struct unit_id {
    char name[256];
    bool of_user;
    uid_t uid;
};

/* Connects to the manager that owns `unit`. A user's manager is called as that user. Returns
 * -ENOMEDIUM if the machine does not run systemd. */
int bus_open(const struct unit_id *unit, sd_bus **ret);
void bus_release(sd_bus **bus);
/* Connects to the system bus now, for later calls of bus_open(). A child does this before it enters
 * a container, where that bus is out of reach. */
void bus_keep_for_later(void);

/* Reads a property, and leaves the message inside its variant. */
int bus_get(sd_bus *bus, const char *unit, const char *interface, const char *property,
            const char *type, sd_bus_message **ret);
int bus_get_string(sd_bus *bus, const char *unit, const char *interface, const char *property,
                   char *buffer, size_t size);
int bus_get_u64(sd_bus *bus, const char *unit, const char *interface, const char *property,
                uint64_t *ret);
/* Returns 1 if systemd has a job queued or running for the unit, else 0. ret_path may be NULL. */
int bus_get_job(sd_bus *bus, const char *unit, char **ret_path);

enum service_state {
    SERVICE_STOPPED,
    SERVICE_SKIPPED, /* its ExecCondition= said no */
    SERVICE_ENDED,   /* it exited without a stop job: cleanly, or because of SIGTERM or SIGINT */
    SERVICE_CRASHED, /* it failed without a stop job, or was killed for memory */
    SERVICE_RUNNING,
};

int bus_get_service_state(sd_bus *bus, const char *unit, enum service_state *ret);

enum unit_choice {
    UNIT_NOT_ENABLED, /* any other state, or an unknown one */
    UNIT_ENABLED,
    UNIT_DISABLED,
    UNIT_MASKED,
};

/* What the operator has chosen with `systemctl enable`, `disable` or `mask`. */
enum unit_choice bus_get_unit_choice(sd_bus *bus, const char *unit);

/* Finds the service that a cgroup path belongs to. Returns false for a scope, such as a login. */
bool unit_from_cgroup(const char *cgroup, struct unit_id *ret);

static inline bool unit_id_equal(const struct unit_id *a, const struct unit_id *b) {
    return streq(a->name, b->name) && a->of_user == b->of_user && (!a->of_user || a->uid == b->uid);
}
