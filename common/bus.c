#include "common/bus.h"

#include <signal.h>
#include <systemd/sd-daemon.h>

#include "common/clock.h"
#include "common/credentials.h"
#include "common/file.h"

#define CALL_TIMEOUT_USEC (2 * USEC_PER_SEC)

static sd_bus *kept_bus;

/* Connects to the manager's private socket, as systemctl does, since a user need not have a session
 * bus. */
static int open_user_manager(uid_t uid, sd_bus **ret) {
    _cleanup_bus_ sd_bus *bus = NULL;
    const struct credentials user = {.uid = uid, .gid = uid};
    _cleanup_(credentials_return) int borrowed = credentials_borrow(&user);
    char address[64];

    if (borrowed < 0)
        return borrowed;
    PRINT_STRING(address, "unix:path=/run/user/%u/systemd/private", uid);
    int r = sd_bus_new(&bus);
    if (r >= 0)
        r = sd_bus_set_address(bus, address);
    if (r >= 0)
        r = sd_bus_start(bus);
    if (r < 0)
        return r;
    *ret = TAKE_PTR(bus);
    return 0;
}

void bus_keep_for_later(void) {
    bus_open(&(struct unit_id){0}, &kept_bus);
}

int bus_open(const struct unit_id *unit, sd_bus **ret) {
    if (kept_bus && !unit->of_user) {
        *ret = sd_bus_ref(kept_bus);
        return 0;
    }
    if (sd_booted() <= 0)
        return -ENOMEDIUM;

    int r = unit->of_user ? open_user_manager(unit->uid, ret) : sd_bus_open_system(ret);
    return r < 0 ? file_note_shortage(r) : sd_bus_set_method_call_timeout(*ret, CALL_TIMEOUT_USEC);
}

void bus_release(sd_bus **bus) {
    /* The kept connection stays open for later callers. */
    *bus = *bus == kept_bus ? sd_bus_unref(*bus) : sd_bus_close_unref(*bus);
}

int bus_get(sd_bus *bus, const char *unit, const char *interface, const char *property,
            const char *type, sd_bus_message **ret) {
    _cleanup_free_ char *path = NULL;
    int r = sd_bus_path_encode(SYSTEMD_PATH "/unit", unit, &path);

    return r < 0
               ? r
               : sd_bus_get_property(bus, SYSTEMD_NAME, path, interface, property, NULL, ret, type);
}

int bus_get_string(sd_bus *bus, const char *unit, const char *interface, const char *property,
                   char *buffer, size_t size) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    const char *value;
    int r = bus_get(bus, unit, interface, property, "s", &reply);

    if (r >= 0)
        r = sd_bus_message_read(reply, "s", &value);
    if (r < 0)
        return r;
    return copy_string(buffer, size, value) ? 0 : -ENAMETOOLONG;
}

int bus_get_u64(sd_bus *bus, const char *unit, const char *interface, const char *property,
                uint64_t *ret) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    int r = bus_get(bus, unit, interface, property, "t", &reply);

    return r < 0 ? r : sd_bus_message_read(reply, "t", ret);
}

int bus_get_job(sd_bus *bus, const char *unit, char **ret_path) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    const char *path;
    uint32_t id;
    int r = bus_get(bus, unit, SYSTEMD_UNIT, "Job", "(uo)", &reply);

    if (r >= 0)
        r = sd_bus_message_read(reply, "(uo)", &id, &path);
    if (r <= 0)
        return r;
    if (ret_path)
        *ret_path = xstrdup(path);
    return id != 0;
}

/* Tells a crash from an end that somebody wanted. systemd calls an end by SIGTERM or SIGINT a
 * success, but not the status by which a shell reports such an end of its child. */
static int classify_end(sd_bus *bus, const char *unit, const char *result,
                        enum service_state *ret) {
    _cleanup_message_ sd_bus_message *reply = NULL;
    int32_t status;
    int r = bus_get(bus, unit, SYSTEMD_SERVICE, "ExecMainStatus", "i", &reply);

    if (r >= 0)
        r = sd_bus_message_read(reply, "i", &status);
    if (r < 0)
        return r;
    if (streq(result, "success") || status == 0 || status == 128 + SIGTERM ||
        status == 128 + SIGINT)
        *ret = SERVICE_ENDED;
    else
        *ret = SERVICE_CRASHED;
    return 0;
}

int bus_get_service_state(sd_bus *bus, const char *unit, enum service_state *ret) {
    uint64_t left_active_usec, main_exited_usec;
    char state[32], result[32];
    int r = bus_get_string(bus, unit, SYSTEMD_UNIT, "ActiveState", state, sizeof(state));

    if (r < 0)
        return r;
    if (!streq(state, "inactive") && !streq(state, "failed")) {
        *ret = SERVICE_RUNNING;
        return 0;
    }

    r = bus_get_string(bus, unit, SYSTEMD_SERVICE, "Result", result, sizeof(result));
    if (r < 0)
        return r;
    if (streq(result, "exec-condition")) {
        *ret = SERVICE_SKIPPED;
        return 0;
    }
    /* In these two cases systemd stops the unit itself, so the times below would show a stop. */
    if (streq(result, "oom-kill") || streq(result, "watchdog")) {
        *ret = SERVICE_CRASHED;
        return 0;
    }

    /* A unit that is stopped leaves "active" before its process ends. A unit whose process dies
     * leaves it afterwards. */
    r = bus_get_u64(bus, unit, SYSTEMD_UNIT, "ActiveExitTimestampMonotonic", &left_active_usec);
    if (r >= 0)
        r = bus_get_u64(bus, unit, SYSTEMD_SERVICE, "ExecMainExitTimestampMonotonic",
                        &main_exited_usec);
    if (r < 0)
        return r;
    if (main_exited_usec > 0 && main_exited_usec <= left_active_usec)
        return classify_end(bus, unit, result, ret);
    *ret = SERVICE_STOPPED;
    return 0;
}

enum unit_choice bus_get_unit_choice(sd_bus *bus, const char *unit) {
    char state[32] = "";

    bus_get_string(bus, unit, SYSTEMD_UNIT, "UnitFileState", state, sizeof(state));
    if (streq(state, "enabled"))
        return UNIT_ENABLED;
    if (streq(state, "disabled"))
        return UNIT_DISABLED;
    return after_prefix(state, "masked") ? UNIT_MASKED : UNIT_NOT_ENABLED;
}

bool unit_from_cgroup(const char *cgroup, struct unit_id *ret) {
    _cleanup_free_ char *path = xstrdup(cgroup);
    struct unit_id unit = {0};

    for (char *rest = path, *part; (part = strsep(&rest, "/"));) {
        if (!*part || ends_with(part, ".slice"))
            continue;
        if (!ends_with(part, ".service"))
            return false;

        const char *uid = after_prefix(part, "user@");
        if (uid && !unit.of_user) {
            unit.of_user = true;
            unit.uid = (uid_t)strtoul(uid, NULL, 10);
            continue;
        }
        /* systemd escapes some names with an underscore. Deeper cgroups belong to the service. */
        if (!COPY_STRING(unit.name, part + (*part == '_')))
            return false;
        *ret = unit;
        return true;
    }
    return false;
}
