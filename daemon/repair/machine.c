#include "daemon/repair/machine.h"

#include <fcntl.h>
#include <glob.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/bus.h"
#include "common/file.h"
#include "probes/sysfs.h"

#define RESET_FILE_FORMAT "%s%s/sys/kernel/debug/dri/%s/amdgpu_gpu_recover"
/* A privileged container in the host's pid namespace finds the host's files here. In any other
 * container, this is its own root or cannot be read. */
#define HOST_ROOT "/proc/1/root"

/* Returns NULL if there is no such file. Older kernels name the folder by the card's minor. */
static char *find_reset_file_below(const char *base, const char *sysroot, const char *address) {
    _cleanup_free_ char *path = xasprintf(RESET_FILE_FORMAT, base, sysroot, address);
    _cleanup_free_ char *pattern = xasprintf("%s" PCI_DEVICES "/%s/drm/card*", sysroot, address);
    _cleanup_(globfree) glob_t cards = {0};

    if (access(path, F_OK) < 0 && glob(pattern, 0, NULL, &cards) == 0)
        replace_string(&path, xasprintf(RESET_FILE_FORMAT, base, sysroot,
                                        after_prefix(path_basename(cards.gl_pathv[0]), "card")));
    return access(path, F_OK) == 0 ? TAKE_PTR(path) : NULL;
}

/* A container has no debugfs of its own. A unit that hides it from us is not second-guessed. */
static char *find_reset_file(const struct world *world, const char *address) {
    char *path = find_reset_file_below("", world->sysroot ?: "", address);

    if (path || sd_booted() > 0)
        return path;
    return find_reset_file_below(HOST_ROOT, world->sysroot ?: "", address);
}

const char *machine_find_reset_obstacle(const struct world *world, const struct gpu *gpu) {
    if (gpu_is_virtual(gpu->device_id))
        return "it is a virtual function, which only its host can reset";
    if (!gpu->node)
        return "KFD does not list it";
    if (world->kernel.error || world->settings->checks[CHECK_gpu_kernel] != CHECK_ON)
        return "only the kernel's log shows whether a reset works, and gpu.kernel does not judge "
               "it";

    _cleanup_free_ char *path = find_reset_file(world, gpu->address);
    return path ? NULL : "the daemon sees no amdgpu_gpu_recover for it in /sys/kernel/debug";
}

int machine_reset(const struct world *world, const char *address) {
    _cleanup_free_ char *path = find_reset_file(world, address);
    char answer[32];

    if (!path)
        return -ENOENT;
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC);

    /* A read is the reset, so there must be exactly one. */
    return fd < 0 || read(fd, answer, sizeof(answer)) < 0 ? negative_errno() : 0;
}

const char *machine_find_reboot_obstacle(const struct world *world) {
    if (world->sysroot)
        return "the GPUs below --sysroot are not this machine's";
    if (sd_booted() > 0 || access(HOST_ROOT "/run/systemd/system", F_OK) == 0)
        return NULL;
    return "the daemon cannot reach the node's systemd";
}

int machine_reboot(const struct world *world) {
    _cleanup_bus_ sd_bus *bus = NULL;

    if (machine_find_reboot_obstacle(world))
        return -ENOMEDIUM;
    if (sd_booted() <= 0 && (chroot(HOST_ROOT) < 0 || chdir("/") < 0))
        return negative_errno();
    int r = bus_open(&(struct unit_id){0}, &bus);

    if (r >= 0)
        r = sd_bus_call_method(bus, SYSTEMD_NAME, SYSTEMD_PATH, SYSTEMD_MANAGER, "StartUnit", NULL,
                               NULL, "ss", "reboot.target", "replace-irreversibly");
    return MIN(r, 0);
}

uint64_t machine_last_reset_usec(const struct world *world, const char *address) {
    uint64_t usec = 0;

    FOR_EACH(event, world->kernel.events, world->kernel.count)
        if (event->kind == KERNEL_RESET_DONE && streq(event->address, address))
            usec = MAX(usec, event->last_usec);
    return usec;
}
