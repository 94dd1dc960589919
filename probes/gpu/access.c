/* Whether the runner's user may open the devices. Asks the kernel without opening them. */
#include "probes/probe.h"
#include "probes/sysfs.h"

static void test_device(const char *path, struct device_access *device) {
    struct stat status;

    device->error = sysfs_stat(&status, "%s", path);
    if (device->error < 0)
        return;
    device->gid = status.st_gid;
    device->mode = status.st_mode & 0777;
    device->error = sysfs_access(R_OK | W_OK, "%s", path);
    if (device->error < 0)
        group_name_from_file(status.st_gid, device->group, sizeof(device->group));
}

static int observe(const struct subject *subject, void *facts) {
    const struct topology *live = &subject->world->live;
    struct access_facts *access = facts;
    int r = sysfs_access(X_OK, "/dev");

    if (r < 0)
        return r;
    access->other_groups = geteuid() != 0 && !credentials_are_ours(&subject->runner->credentials);
    test_device("/dev/kfd", &access->devices[access->count++]);
    FOR_EACH(node, live->nodes, live->count) {
        struct device_access *device = &access->devices[access->count++];
        char path[32];

        device->render_minor = node->render_minor;
        PRINT_STRING(path, "/dev/dri/renderD%u", node->render_minor);
        test_device(path, device);
    }
    return 0;
}

DEFINE_USED_SIZE(access_facts, devices, count)

const struct probe probe_gpu_access = {
    .name = "gpu-access",
    .per = PER_RUNNER,
    .as_runner = true,
    .after = PROBE_BIT(topology),
    .observe = observe,
    .used_size = used_size,
};
