/* Opens the devices as ROCm would, and asks each whether the driver is answering. */

#include <amdgpu_drm.h>
#include <sys/ioctl.h>
#include <xf86drm.h>

#include "probes/gpu/queues.h"
#include "probes/probe.h"
#include "probes/recording.h"
#include "probes/sysfs.h"

/* In a capture, the file that stands for a device holds what the device answered. */
#define ANSWER_MARK "answered "

/* From linux/kfd_ioctl.h, which Debian's kernel headers cannot compile. It touches no hardware. */
struct kfd_version {
    uint32_t major_version, minor_version;
};
#define AMDKFD_IOC_GET_VERSION _IOR('K', 1, struct kfd_version)

DEFINE_CLEANUP(drmVersionPtr, drmFreeVersion)

static int failed(struct open_facts *device, const char *step, int error) {
    device->outcome = OPEN_FAILED;
    device->error = error;
    COPY_STRING(device->step, step);
    return 0;
}

static int ask_kfd(int fd, struct open_facts *device) {
    struct kfd_version version = {0};

    if (ioctl(fd, AMDKFD_IOC_GET_VERSION, &version) < 0)
        return failed(device, "the version query", negative_errno());
    device->version_major = version.major_version;
    device->version_minor = version.minor_version;
    return 0;
}

static int query(int fd, uint32_t what, void *answer, uint32_t size) {
    struct drm_amdgpu_info request = {(uintptr_t)answer, size, what};

    return drmCommandWrite(fd, DRM_AMDGPU_INFO, &request, sizeof(request));
}

/* Not amdgpu_device_initialize(): it waits out a reset, and in libdrm 2.4.114 it takes a minor from
 * 192 on for no render node. */
static int ask_libdrm(int fd, struct open_facts *device) {
    _cleanup_(drmFreeVersionp) drmVersionPtr version = drmGetVersion(fd);
    struct drm_amdgpu_memory_info memory = {0};
    uint32_t is_working = 0;

    if (!version)
        return failed(device, "the version query", negative_errno());
    if (!streq_ptr(version->name, "amdgpu"))
        return failed(device, "the test for the amdgpu driver", -ENODEV);
    device->version_major = (unsigned)version->version_major;
    device->version_minor = (unsigned)version->version_minor;

    int r = query(fd, AMDGPU_INFO_ACCEL_WORKING, &is_working, sizeof(is_working));
    if (r < 0 || !is_working)
        return failed(device, "the test of its initialisation", r < 0 ? r : -ENODEV);
    r = query(fd, AMDGPU_INFO_MEMORY, &memory, sizeof(memory));
    if (r < 0)
        return failed(device, "the memory query", r);
    device->vram_bytes = memory.vram.total_heap_size;
    return 0;
}

static void replay_answer(int fd, struct open_facts *device) {
    char content[128] = "", *at = content + strlen(ANSWER_MARK);

    device->outcome = OPEN_NO_DEVICE;
    if (read(fd, content, sizeof(content) - 1) < 0 || !after_prefix(content, ANSWER_MARK))
        return;
    device->error = -(int)(strtoul(at, &at, 10) % 256);
    device->outcome = device->error ? OPEN_FAILED : OPEN_ANSWERED;
    device->version_major = (unsigned)strtoul(at, &at, 10);
    device->version_minor = (unsigned)strtoul(at, &at, 10);
    device->vram_bytes = strtoull(at, &at, 10);
    COPY_STRING(device->step, trim(at));
}

static int open_and_ask(const struct subject *subject, struct open_facts *device,
                        int (*ask)(int fd, struct open_facts *device)) {
    _cleanup_close_ int fd = sysfs_open(O_RDWR, "%s", device->path);
    struct stat status;

    /* These are our own troubles: a lack of rights or of descriptors, or a capture without /dev. */
    if (fd == -EACCES || fd == -EPERM || fd == -EMFILE || fd == -ENFILE ||
        (fd == -ENOENT && sysfs_access(F_OK, "/dev") < 0))
        return fd;
    if (fd < 0)
        return failed(device, "opening it", fd);
    if (subject->world->sysroot && fstat(fd, &status) >= 0 && S_ISREG(status.st_mode)) {
        replay_answer(fd, device);
        return 0;
    }
    return ask(fd, device);
}

static int examine(const struct subject *subject, struct open_facts *device,
                   int (*ask)(int fd, struct open_facts *device)) {
    int r = open_and_ask(subject, device, ask);

    if (recording_is_on() && r >= 0 && device->outcome != OPEN_NO_DEVICE &&
        device->error != -ENOENT)
        recording_add_text(device->path, ANSWER_MARK "%d %u %u %ju %s", -device->error,
                           device->version_major, device->version_minor,
                           (uintmax_t)device->vram_bytes, device->step);
    return r;
}

static int observe_render_nodes(const struct subject *subject, void *facts) {
    const struct topology *live = &subject->world->live;
    struct open_facts *device = facts;

    if (gpu_is_asleep(subject->gpu->address)) {
        device->outcome = OPEN_ASLEEP;
        return 0;
    }
    /* An open takes VRAM for page tables, and on a full GPU that evicts a job's buffers and queues.
     */
    if (kfd_is_in_use(live, subject->gpu->address)) {
        device->outcome = OPEN_IN_USE;
        return 0;
    }

    /* Only the minors that KFD names: opening a spare partition's node logs a kernel error. */
    FOR_EACH(node, live->nodes, live->count) {
        if (!streq(node->address, subject->gpu->address))
            continue;
        PRINT_STRING(device->path, "/dev/dri/renderD%u", node->render_minor);

        int r = examine(subject, device, ask_libdrm);
        if (r < 0 || device->outcome != OPEN_ANSWERED)
            return r;
    }
    return 0;
}

static int observe_kfd(const struct subject *subject, void *facts) {
    struct open_facts *device = facts;

    COPY_STRING(device->path, "/dev/kfd");
    /* The exit of any KFD process preempts every queue on every GPU that it could reach. */
    if (kfd_is_in_use(&subject->world->live, NULL)) {
        device->outcome = OPEN_IN_USE;
        return 0;
    }
    return examine(subject, device, ask_kfd);
}

const struct probe probe_gpu_open = {
    .name = "gpu-open",
    .per = PER_GPU,
    .rounds = 3,
    .touches_gpu = true,
    .after = PROBE_BIT(topology),
    .observe = observe_render_nodes,
};

/* Opening /dev/kfd makes a KFD process for life, and one of those blocks a change of partition
 * mode. Its exit can hang too. So this gets a child of its own, and seldom. */
const struct probe probe_kfd_open = {
    .name = "kfd-open",
    .per = PER_NODE,
    .rounds = 6,
    .alone = true,
    .touches_gpu = true,
    .after = PROBE_BIT(holders),
    .observe = observe_kfd,
};
