/* Sends ROCr's files to the simulated node, and gives the devices something to map. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/sim/kfd/kfd.h"

#define PATH_BYTES 1024
#define SECOND_SOCKET "/sys/devices/system/node/node1"
#define DRM_MAJOR 226

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *redirect(const char *path, char buffer[static PATH_BYTES]) {
    /* The simulated node has two sockets, and this machine may have one. */
    if (starts_with(path, SECOND_SOCKET))
        snprintf(buffer, PATH_BYTES, "/sys/devices/system/node/node0%s",
                 path + strlen(SECOND_SOCKET));
    else if (starts_with(path, "/sys/devices/virtual/kfd") || starts_with(path, "/dev/kfd") ||
             starts_with(path, "/dev/dri") || starts_with(path, "/dev/accel"))
        snprintf(buffer, PATH_BYTES, "%s%s", getenv("SIM_SYSROOT"), path);
    else
        return path;
    return buffer;
}

FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_BYTES];

    return REAL(fopen)(redirect(path, buffer), mode);
}

FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));

DIR *opendir(const char *path) {
    char buffer[PATH_BYTES];

    return REAL(opendir)(redirect(path, buffer));
}

int open(const char *path, int flags, ...) {
    char buffer[PATH_BYTES];
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, redirect(path, buffer), flags, mode);
}

int access(const char *path, int mode) {
    char buffer[PATH_BYTES];

    return REAL(access)(redirect(path, buffer), mode);
}

/* conda-forge's libraries are built for a glibc that had these. */
int __fxstat64(int version, int fd, struct stat64 *status);
int __xstat64(int version, const char *path, struct stat64 *status);

int __fxstat64(int version, int fd, struct stat64 *status) {
    return fstat64(fd, status);
}

int __xstat64(int version, const char *path, struct stat64 *status) {
    return stat64(path, status);
}

long device_field(int fd, const char *key) {
    char content[256] = "";
    int saved_errno = errno;
    bool is_device = fd >= 0 && pread(fd, content, sizeof(content) - 1, 0) > 0 &&
                     starts_with(content, "SIMDEV ");

    errno = saved_errno;
    return is_device && strstr(content, key) ? strtol(strstr(content, key) + strlen(key), NULL, 10)
                                             : -1;
}

/* The offset's fields are those of KFD_MMAP_TYPE_DOORBELL and KFD_MMAP_GPU_ID in kfd_priv.h. */
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    long major = device_field(fd, " major=");

    if (major < 0)
        return REAL(mmap)(address, size, protection, flags, fd, offset);
    if (major != DRM_MAJOR && (uint64_t)offset >> 62 == 3)
        return REAL(mmap)(address, size, protection, flags,
                          gpu_by_id((uint32_t)(offset >> 46 & 0xffff))->doorbell_fd, 0);
    return REAL(mmap)(address, size, PROT_READ | PROT_WRITE,
                      (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));
