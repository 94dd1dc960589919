/* LD_PRELOAD shim on which the real libdrm runs without a GPU.
 *
 * A simulated device node is a plain file that starts with SIMDEV and says how the device behaves.
 * Knowing it by its content survives dup(). SIM_SYSROOT names the tree that holds /sys. */
#include <stdint.h>

#include <amdgpu_drm.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/timex.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define KFD_GET_VERSION 0x80084b01UL
#define CONTENT_SIZE 256

static bool read_device(int fd, char content[static CONTENT_SIZE]) {
    int saved_errno = errno;
    ssize_t length =
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR ? pread(fd, content, CONTENT_SIZE - 1, 0) : -1;

    errno = saved_errno;
    content[length > 0 ? length : 0] = '\0';
    return strncmp(content, "SIMDEV ", strlen("SIMDEV ")) == 0;
}

static uint64_t field(const char *content, const char *key) {
    const char *at = strstr(content, key);

    return at ? strtoull(at + strlen(key), NULL, 0) : 0;
}

static int fail(uint64_t error) {
    errno = (int)error;
    return -1;
}

static void give_string(char *target, __kernel_size_t *length, const char *value) {
    size_t size = strlen(value);

    if (target)
        memcpy(target, value, *length < size ? *length : size);
    *length = size;
}

static int answer_info(const char *content, const struct drm_amdgpu_info *request) {
    union {
        uint32_t working;
        struct drm_amdgpu_info_device device;
        struct drm_amdgpu_memory_info memory;
    } answer;
    void *target;

    memset(&answer, 0, sizeof(answer));
    if (request->query == AMDGPU_INFO_ACCEL_WORKING) {
        answer.working = !field(content, " stopped=");
    } else if (request->query == AMDGPU_INFO_DEV_INFO) {
        answer.device.device_id = (uint32_t)field(content, " device=");
        answer.device.family = AMDGPU_FAMILY_AI;
    } else if (request->query == AMDGPU_INFO_MEMORY) {
        answer.memory.vram.total_heap_size = field(content, " vram=");
    } else if (request->query != AMDGPU_INFO_READ_MMR_REG) {
        return fail(EINVAL);
    }
    memcpy(&target, &request->return_pointer, sizeof(target));
    memcpy(target, &answer,
           request->return_size < sizeof(answer) ? request->return_size : sizeof(answer));
    return 0;
}

static int answer(const char *content, unsigned long request, void *argument) {
    if (field(content, " ioctl_error="))
        return fail(field(content, " ioctl_error="));
    if (request == KFD_GET_VERSION) {
        memcpy(argument, (uint32_t[]){1, 17}, 2 * sizeof(uint32_t));
        return 0;
    }
    if (request == DRM_IOCTL_VERSION) {
        struct drm_version *version = argument;

        version->version_major = 3;
        version->version_minor = 61;
        give_string(version->name, &version->name_len, "amdgpu");
        give_string(version->date, &version->date_len, "20150101");
        give_string(version->desc, &version->desc_len, "AMD GPU");
        return 0;
    }
    /* Like a real render node, it refuses DRM_IOCTL_GET_CLIENT. */
    return request == DRM_IOCTL_AMDGPU_INFO ? answer_info(content, argument) : fail(EACCES);
}

int ioctl(int fd, unsigned long request, ...) {
    char content[CONTENT_SIZE];
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return read_device(fd, content) ? answer(content, request & UINT32_MAX, argument)
                                    : REAL(ioctl)(fd, request, argument);
}

int openat(int folder, const char *path, int flags, ...) {
    char content[CONTENT_SIZE];
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode =
        (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);

    static __typeof__(&openat) real;
    real = real ? real : REAL(openat);
    int fd = real(folder, path, flags, mode);
    if (fd < 0 || (flags & O_ACCMODE) != O_RDWR || !read_device(fd, content) ||
        !field(content, " open_error="))
        return fd;
    close(fd);
    return fail(field(content, " open_error="));
}

static int as_device(int fd, int result, mode_t *mode, dev_t *number) {
    char content[CONTENT_SIZE];

    if (result == 0 && S_ISREG(*mode) && read_device(fd, content)) {
        *mode = S_IFCHR | (*mode & 0777);
        *number = makedev((unsigned)field(content, " major="), (unsigned)field(content, " minor="));
    }
    return result;
}

int fstat(int fd, struct stat *status) {
    return as_device(fd, fstatat(fd, "", status, AT_EMPTY_PATH), &status->st_mode,
                     &status->st_rdev);
}

int fstat64(int fd, struct stat64 *status) {
    return as_device(fd, fstatat64(fd, "", status, AT_EMPTY_PATH), &status->st_mode,
                     &status->st_rdev);
}

/* The default engine would be that of the machine that runs the tests, unless this is a test's own
 * machine, under systemd-nspawn. */
static bool is_machines_engine(const char *path) {
    return strcmp(path, "/var/run/docker.sock") == 0 &&
           faccessat(AT_FDCWD, "/run/host/container-manager", F_OK, 0) < 0;
}

/* libdrm looks a node up in the real /sys, and in some versions in the real /dev. */
static const char *redirect(const char *path, char *buffer, size_t size) {
    const char *root = getenv("SIM_SYSROOT");
    bool is_drm = strstr(path, "/sys/dev/char/226:") == path || strstr(path, "/dev/dri/") == path;

    return root && (is_drm || is_machines_engine(path)) &&
                   snprintf(buffer, size, "%s%s", root, path) < (int)size
               ? buffer
               : path;
}

int stat(const char *path, struct stat *status) {
    char buffer[1024];

    return fstatat(AT_FDCWD, redirect(path, buffer, sizeof(buffer)), status, 0);
}

int stat64(const char *path, struct stat64 *status) {
    char buffer[1024];

    return fstatat64(AT_FDCWD, redirect(path, buffer, sizeof(buffer)), status, 0);
}

/* The simulated node's clock is as its file says: "synchronised", or "behind=SECONDS". */
int adjtimex(struct timex *state) {
    char path[1024], content[CONTENT_SIZE] = "";
    int result = REAL(adjtimex)(state);
    FILE *file =
        getenv("SIM_SYSROOT") && snprintf(path, sizeof(path), "%s/clock", getenv("SIM_SYSROOT")) > 0
            ? fopen(path, "re")
            : NULL;

    if (file && fgets(content, sizeof(content), file)) {
        state->maxerror = strstr(content, "synchronised") ? 1000 : 16000000;
        state->time.tv_sec -= (time_t)field(content, "behind=");
    }
    if (file)
        fclose(file);
    return result;
}

int access(const char *path, int mode) {
    char buffer[1024];

    return faccessat(AT_FDCWD, redirect(path, buffer, sizeof(buffer)), mode, 0);
}

/* The simulated node's own disk is half empty, however full the disk beneath it is. A test that
 * wants another mounts one. */
int fstatvfs(int fd, struct statvfs *status) {
    const char *root = getenv("SIM_SYSROOT");
    int result = REAL(fstatvfs)(fd, status);
    struct stat own, asked;

    if (result == 0 && root && fstatat(AT_FDCWD, root, &own, 0) == 0 &&
        fstatat(fd, "", &asked, AT_EMPTY_PATH) == 0 && own.st_dev == asked.st_dev) {
        status->f_bavail = status->f_bfree = status->f_blocks / 2;
        status->f_favail = status->f_ffree = status->f_files / 2;
    }
    return result;
}
