/* Probes of /dev/kfd and the render nodes. The access probe asks the kernel whether a runner's user
 * may open them, which disturbs nothing. The others open them as ROCm would and ask whether the
 * driver answers, but only while no process works on the GPU. */
#include <amdgpu_drm.h>
#include <sys/ioctl.h>
#include <xf86drm.h>

#include "common/file.h"
#include "common/macro.h"
#include "common/quantity.h"
#include "common/text.h"
#include "probes/probe.h"
#include "probes/recording.h"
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

static int observe_access(const struct subject *subject, void *facts) {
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
    .observe = observe_access,
    .used_size = access_facts_size,
};

static bool has_queue_on(const char *pid, const struct topology *live, const char *address) {
    _cleanup_closedir_ DIR *queues = NULL;
    uint64_t gpu_id;

    if (sysfs_open_directory(&queues, KFD_ROOT "/proc/%s/queues", pid) < 0)
        return false;
    for (const char *queue; (queue = directory_next(queues));) {
        if (!address)
            return true;
        if (sysfs_read_u64(&gpu_id, KFD_ROOT "/proc/%s/queues/%s/gpuid", pid, queue) < 0)
            continue;
        FOR_EACH(node, live->nodes, live->count)
            if (node->gpu_id == gpu_id && streq(node->address, address))
                return true;
    }
    return false;
}

static bool has_much_on(const char *pid, const struct topology *live, const char *address) {
    uint64_t bytes;

    FOR_EACH(node, live->nodes, live->count)
        if (streq(node->address, address) &&
            sysfs_read_u64(&bytes, KFD_ROOT "/proc/%s/vram_%u", pid, node->gpu_id) >= 0 &&
            bytes >= GIB)
            return true;
    return false;
}

/* Whether any process has a queue or much memory on the GPU at this address. With NULL, whether any
 * has a queue on any GPU. */
static bool kfd_is_in_use(const struct topology *live, const char *address) {
    _cleanup_closedir_ DIR *processes = NULL;

    if (sysfs_open_directory(&processes, KFD_ROOT "/proc") < 0)
        return false;
    for (const char *pid; (pid = directory_next(processes));)
        if (has_queue_on(pid, live, address) || (address && has_much_on(pid, live, address)))
            return true;
    return false;
}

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

/* amdgpu_device_initialize() is avoided: it waits out a reset, and libdrm 2.4.114 does not take
 * minors from 192 on for render nodes. */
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

    /* A lack of rights or of descriptors, or a capture without /dev, is no fault of the device. */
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

    /* Only the minors that KFD names are opened, since an unused partition's node logs a kernel
     * error. */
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

/* A process that opens /dev/kfd is a KFD process until it exits, and so blocks a change of
 * partition mode. Its exit can hang too. So this probe gets a child of its own, and runs seldom. */
const struct probe probe_kfd_open = {
    .name = "kfd-open",
    .per = PER_NODE,
    .rounds = 6,
    .alone = true,
    .touches_gpu = true,
    .after = PROBE_BIT(holders),
    .observe = observe_kfd,
};
