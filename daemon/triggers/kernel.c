#include "daemon/triggers/kernel.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "common/file.h"

/* The second group is udev's, which speaks once it has set a device's owner and mode. */
#define UEVENT_GROUPS 3
#define UEVENTS_PER_TURN 256

/* Both kinds of message have their properties as KEY=value, each ending in a NUL. */
static bool may_be_of_gpu(const char *message, size_t size) {
    static const char *const properties[] = {"SUBSYSTEM=pci", "SUBSYSTEM=drm", "SUBSYSTEM=kfd",
                                             "DEVPATH=/module/amdgpu"};

    FOR_EACH(property, properties, ELEMENTSOF(properties))
        if (memmem(message, size, *property, strlen(*property) + 1))
            return true;
    return false;
}

static void drain_uevents(struct trigger *trigger, int fd) {
    for (int i = 0; i < UEVENTS_PER_TURN; i++) {
        char message[8192];
        ssize_t size = recv(fd, message, sizeof(message), 0);

        if (size < 0 && errno != ENOBUFS)
            return;
        if (size < 0 || may_be_of_gpu(message, (size_t)size))
            trigger_pull(trigger, NULL);
    }
}

void device_trigger_init(struct trigger *trigger, struct node *node) {
    _cleanup_close_ int fd =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = UEVENT_GROUPS};

    *trigger = (struct trigger){node, DEVICE_PROBES, drain_uevents};
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) >= 0)
        trigger_watch(trigger, TAKE_FD(fd), EPOLLIN);
}

/* Polling is all that it takes to acknowledge the change. */
static void drain_mounts(struct trigger *trigger, int fd) {
    trigger_pull(trigger, NULL);
}

void mount_trigger_init(struct trigger *trigger, struct node *node) {
    *trigger = (struct trigger){node, PROBE_BIT(disk), drain_mounts};
    trigger_watch(trigger, open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC), EPOLLPRI);
}
