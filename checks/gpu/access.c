/* gpu.access: whether a runner's user may open the devices that its jobs need. Root's own access
 * would prove nothing. */
#include "checks/check.h"

/* Returns whether the runner's jobs need this device. Every job needs devices[0], which is
 * /dev/kfd. */
static bool is_own(const struct subject *subject, const struct access_facts *access, size_t index) {
    const struct selection *selected = &subject->runner->scope.selected;

    if (index == 0)
        return true;
    FOR_EACH(node, selected->nodes, selected->count)
        if (subject->world->live.nodes[*node].render_minor == access->devices[index].render_minor)
            return true;
    return false;
}

static struct short_text device_path(const struct access_facts *access, size_t index) {
    struct short_text path = {"/dev/kfd"};

    if (index > 0)
        PRINT_STRING(path.string, "/dev/dri/renderD%u", access->devices[index].render_minor);
    return path;
}

/* Many pods with a Docker sidecar use their GPUs only from containers, which need no right of the
 * runner's user. A pod's groups never change, so a failure would keep each new pod out as well. */
static bool may_do_without(const struct runner *runner, const struct device_access *device) {
    return runner_is_pod(runner) && device->error == -EACCES &&
           !is_empty(variables_get(&runner->variables, "DOCKER_HOST"));
}

static void report_denied(const struct subject *subject, const char *user, size_t index,
                          size_t n_more, struct findings *findings) {
    const struct access_facts *access = facts_gpu_access(subject);
    const struct device_access *device = &access->devices[index];
    _cleanup_free_ char *more = n_more ? xasprintf(" and %zu more", n_more) : xstrdup("");
    enum status status = may_do_without(subject->runner, device) ? STATUS_WARN : STATUS_FAIL;
    struct finding *finding = REPORT(findings, subject, status, "%s cannot open %s%s", user,
                                     device_path(access, index).string, more);

    if (device->error != -EACCES || !*device->group) {
        finding_reword(finding, "%s: %s", finding->message, strerror(-device->error));
        finding_advise(
            finding,
            "Check that udev has made the device nodes, and that the runner may reach /dev/dri.");
        finding->may_pass = device->error == -ENOENT;
    } else if ((device->mode & 060) != 060 || device->gid == 0 ||
               credentials_have_group(&subject->runner->credentials, device->gid)) {
        finding_reword(finding, "%s: its mode is %04o and its group %s (gid %u)", finding->message,
                       device->mode, device->group, device->gid);
        finding_advise(finding,
                       "Give the devices mode 0660 and the render group, with a udev rule.");
    } else {
        finding_reword(finding, "%s: the runner is not in group %s (gid %u)", finding->message,
                       device->group, device->gid);
        advise_on_group(subject, finding, device->gid, device->group);
    }
}

static bool warn_of_jobs_at_risk(const struct subject *subject, const char *user,
                                 struct findings *findings) {
    const struct docker_info_facts *engine = facts_docker_info(subject);
    const struct access_facts *access = facts_gpu_access(subject);

    for (size_t i = 0; i < access->count; i++) {
        const struct device_access *device = &access->devices[i];
        bool own = is_own(subject, access, i);

        if (!own && device->error == -EACCES) {
            finding_advise(REPORT(findings, subject, STATUS_WARN,
                                  "%s may open its own GPUs, but not %s; outside a container, ROCm "
                                  "then finds no GPU at all",
                                  user, device_path(access, i).string),
                           "Open all render nodes to the runner, or run its jobs in containers "
                           "with $GPU_FLAG.");
            return true;
        }
        if (own && engine && engine->rootless && !engine->podman && (device->mode & 06) != 06 &&
            docker_translate_gid(engine, device->gid) < 0) {
            finding_advise(
                REPORT(
                    findings, subject, STATUS_WARN,
                    "the rootless engine does not map gid %u of %s, so containers cannot open it",
                    device->gid, device_path(access, i).string),
                "Add \"%s:%u:1\" to /etc/subgid and restart the engine.", user, device->gid);
            return true;
        }
    }
    return false;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct account_facts *account = facts_account(subject);
    const struct access_facts *access = facts_gpu_access(subject);
    const char *user = account ? account->user : "the runner's user";
    size_t n_own = 0, n_denied = 0, first_denied = 0;

    if (access->other_groups) {
        finding_advise(REPORT(findings, subject, STATUS_UNKNOWN,
                              "the runner holds other groups than this process"),
                       "Run as root.");
        return;
    }
    for (size_t i = access->count; i-- > 0;) {
        if (!is_own(subject, access, i))
            continue;
        n_own += i > 0;
        if (access->devices[i].error < 0) {
            n_denied++;
            first_denied = i;
        }
    }
    if (n_denied > 0)
        report_denied(subject, user, first_denied, n_denied - 1, findings);
    else if (!warn_of_jobs_at_risk(subject, user, findings))
        REPORT(findings, subject, STATUS_OK, "%s may open /dev/kfd and %zu render node%s", user,
               n_own, plural(n_own));
}

const struct check check_gpu_access = {
    .manual =
        {
            .summary = "The runner may open `/dev/kfd` and its render nodes.",
            .reads =
                "Whether the kernel permits access with the running listener's user and groups. "
                "For a stopped runner, it takes those of its unit, or of its folder's owner. No "
                "device is opened, and a device cgroup around the runner is not seen.",
            .limits =
                "Fails if access to one of the runner's own devices is denied. In a pod that has "
                "`DOCKER_HOST` it only warns, since containers can still use them. Warns if "
                "access to another GPU is denied, since ROCm on the host then finds no GPU "
                "at all. Warns if a rootless engine does not map the devices' group.",
            .clears = "By itself, once access is given.",
            .action = "Add the user to the group that the finding names, usually render, and "
                      "restart the runner.",
        },
    .per = PER_RUNNER,
    .traits = TRAIT_OF_GPUS,
    .required = true,
    .needs = PROBE_BIT(gpu_access),
    .uses = PROBE_BIT(account),
    .exemption = exempt_without_gpus,
    .judge = judge,
};
