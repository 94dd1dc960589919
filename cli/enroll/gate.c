/* The drop-in that gates the start of a runner's unit, and keeps the unit up when a step is killed
 * for memory. */
#include "cli/enroll/enrolment.h"
#include "common/file.h"

#define GATE_FILE "runner-health.conf"

static char *gate_text(const struct enrolment *enrolment) {
    /* Only a refusal stops the unit: a missing program or daemon lets it start. Steps run in
     * the unit's cgroup, and systemd by default stops a unit in which any process is OOM-killed. */
    return xasprintf(OUR_MARK "%s[Service]\nExecCondition=/bin/sh -c '%s/runner-health-hook wait "
                              "--gate --refusal-status 75%s%s %s; test $$? != 75'\n"
                              "OOMPolicy=continue\n",
                     enrolment->unit.of_user ? "" : "[Unit]\nAfter=runner-health.socket\n\n",
                     enrolment->hook_folder, enrolment->socket_path ? " --socket " : "",
                     enrolment->socket_path ? enrolment->socket_path : "", enrolment->name);
}

int enrolment_edit_gate(struct enrolment *enrolment, const struct unit_id *unit, bool adding) {
    const struct credentials *user = unit->of_user ? &enrolment->runner->credentials : NULL;
    _cleanup_free_ char *folder = unit->of_user ? xasprintf("%s/.config/systemd/user/%s.d",
                                                            enrolment->account->home, unit->name)
                                                : xasprintf("/etc/systemd/system/%s.d", unit->name);
    _cleanup_free_ char *path = xasprintf("%s/" GATE_FILE, folder),
                        *text = adding ? gate_text(enrolment) : NULL;
    _cleanup_bus_ sd_bus *bus = NULL;
    size_t n_changes = json_array_size(enrolment->changes);

    if (!*unit->name)
        return 0;

    int status =
        edit_file(path, text ? &(struct text){text, strlen(text)} : NULL, user, enrolment->changes);
    if (status != 0 || json_array_size(enrolment->changes) == n_changes)
        return status;
    if (!adding) {
        _cleanup_(credentials_return) int borrowed = user ? credentials_borrow(user) : 0;
        if (borrowed >= 0)
            rmdir(folder);
    }

    int r = bus_open(unit, &bus);
    if (r >= 0 && sd_bus_set_method_call_timeout(bus, USEC_PER_MINUTE) >= 0)
        r = sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, "Reload", NULL,
                               NULL, "");
    if (r < 0 && r != -ENOMEDIUM)
        complain(0, "systemd was not reloaded (%s); run `systemctl%s daemon-reload`", error_text(r),
                 unit->of_user ? " --user" : "");
    return 0;
}
