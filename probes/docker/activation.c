#include "probes/docker/activation.h"

#include <sys/stat.h>

#include "common/bus.h"
#include "common/procfs.h"

#define SERVICE "docker.service"
#define SOCKET "docker.socket"

/* The questions here give 1, 0 or an error. */

static int has_stop_job(sd_bus *bus) {
    _cleanup_free_ char *job_path = NULL, *type = NULL;
    int r = bus_get_job(bus, SERVICE, &job_path);

    if (r > 0)
        r = sd_bus_get_property_string(bus, SYSTEMD_NAME, job_path, SYSTEMD_NAME ".Job", "JobType",
                                       NULL, &type);
    return r < 0 ? r : streq_ptr(type, "stop");
}

static int is_dying(sd_bus *bus) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    struct process process;
    uint32_t pid = 0;
    int r = bus_get(bus, SERVICE, SYSTEMD_SERVICE, "MainPID", "u", &reply);

    if (r >= 0)
        r = sd_bus_message_read(reply, "u", &pid);
    return r < 0 ? r : process_read((pid_t)pid, &process) >= 0 && process.is_exiting;
}

/* The unit still counts as active while a stop job waits its turn, and when a killed engine has
 * hung up on us but systemd has yet to hear of its death. */
static int is_down(sd_bus *bus) {
    char state[32];
    int r = has_stop_job(bus);

    if (r <= 0 && r != -ETIMEDOUT)
        r = is_dying(bus);
    if (r > 0 || r == -ETIMEDOUT)
        return r;
    r = bus_get_string(bus, SERVICE, SYSTEMD_UNIT, "ActiveState", state, sizeof(state));
    if (r < 0)
        return r;
    return !streq(state, "active") && !streq(state, "activating") && !streq(state, "reloading");
}

static int is_socket_active(sd_bus *bus) {
    char state[32];
    int r = bus_get_string(bus, SOCKET, SYSTEMD_UNIT, "ActiveState", state, sizeof(state));

    return r < 0 ? r : streq(state, "active");
}

static int listens_on(sd_bus *bus, const char *socket) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    struct stat wanted, listed;
    const char *kind, *path;

    if (stat(socket, &wanted) < 0)
        return 0;
    int r = bus_get(bus, SOCKET, SYSTEMD_SOCKET, "Listen", "a(ss)", &reply);
    if (r >= 0)
        r = sd_bus_message_enter_container(reply, 'a', "(ss)");
    if (r < 0)
        return r;
    while (sd_bus_message_read(reply, "(ss)", &kind, &path) > 0)
        if (stat(path, &listed) >= 0 && listed.st_dev == wanted.st_dev &&
            listed.st_ino == wanted.st_ino)
            return 1;
    return 0;
}

static bool has_yet_to_run(sd_bus *bus) {
    uint64_t started_usec = 1;

    bus_get_u64(bus, SERVICE, SYSTEMD_UNIT, "InactiveExitTimestampMonotonic", &started_usec);
    return started_usec == 0 && bus_get_unit_choice(bus, SERVICE) != UNIT_MASKED;
}

enum docker_outcome_kind docker_ask_systemd(const char *socket, bool is_default) {
    const struct unit_id manager = {.of_user = after_prefix(socket, "/run/user/"),
                                    .uid = geteuid()};
    _cleanup_bus_ sd_bus *bus = NULL;
    int r = bus_open(&manager, &bus) < 0 ? 0 : is_down(bus);

    if (r > 0)
        r = is_socket_active(bus);
    if (r > 0 && !is_default)
        r = listens_on(bus, socket);
    /* A busy systemd, as in a long daemon-reload, would still start the engine afterwards. */
    if (r == -ETIMEDOUT)
        return DOCKER_UNASKED;
    if (r <= 0)
        return DOCKER_ANSWERED;
    return has_yet_to_run(bus) ? DOCKER_ON_DEMAND : DOCKER_STOPPED;
}
