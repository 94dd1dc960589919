/* LD_PRELOAD library that makes the machine hard on the daemon: calls that fail, a clock that steps
 * and firmware and forks that take their time. SIM_STRAIN names a file that holds struct dials. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define REAL(name)                                                      \
    ({                                                                  \
        static __typeof__(&(name)) real;                                \
        real = real ? real : (__typeof__(real))dlsym(RTLD_NEXT, #name); \
    })

/* In the order of strain.py. Chances are in a million. */
static struct dials {
    _Atomic int64_t fork, allocation, write, open;
    _Atomic int64_t clock_sec, firmware_usec, fork_usec, birth_usec;
    _Atomic int64_t dice, failures, firmware_reads, device_opens;
} unset, *dials = &unset;

__attribute__((constructor)) static void map_dials(void) {
    const char *path = getenv("SIM_STRAIN");
    int fd = path ? openat(AT_FDCWD, path, O_RDWR | O_CLOEXEC) : -1;

    if (fd < 0)
        return;
    dials = mmap(NULL, sizeof(*dials), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

/* The dice are shared, or every child would throw what its parent does next. */
static bool fails(int64_t chance, int error) {
    if (chance == 0)
        return false;

    uint64_t mixed = (uint64_t)dials->dice++ * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    if ((int64_t)((mixed ^ mixed >> 27) % 1000000) >= chance)
        return false;
    dials->failures++;
    errno = error;
    return true;
}

pid_t fork(void) {
    if (dials->fork_usec)
        usleep((useconds_t)dials->fork_usec);

    pid_t pid = fails(dials->fork, EAGAIN) ? -1 : REAL(fork)();
    if (pid == 0 && dials->birth_usec)
        usleep((useconds_t)dials->birth_usec);
    return pid;
}

#ifndef WITHOUT_ALLOCATION
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

void *malloc(size_t size) {
    return fails(dials->allocation, ENOMEM) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    return fails(dials->allocation, ENOMEM) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    return fails(dials->allocation, ENOMEM) ? NULL : __libc_realloc(old, size);
}
#endif

/* Half is written first. A nameless file is the test of a job's disk, which is meant to fail. */
ssize_t write(int fd, const void *data, size_t size) {
    struct stat status;

    if (dials->write && fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_nlink > 0 && fails(dials->write, ENOSPC) && REAL(write)(fd, data, size / 2) >= 0)
        return -1;
    return REAL(write)(fd, data, size);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = REAL(clock_gettime)(clock, time);

    if (clock == CLOCK_REALTIME)
        time->tv_sec += dials->clock_sec;
    return result;
}

static bool goes_to_firmware(const char *path) {
    static const char *const patterns[] = {
        "*/gpu_metrics", "*_input",     "*/power1_average", "*/power1_cap*",       "*_busy_percent",
        "*_err_count",   "*/ras/aca_*", "*_partition",      "*_performance_level", NULL};

    for (const char *const *pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, path, 0) == 0)
            return true;
    return false;
}

int openat(int folder, const char *path, int flags, ...) {
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode =
        (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (fails(dials->open, ENFILE))
        return -1;

    int fd = REAL(openat)(folder, path, flags, mode);
    if (fd < 0 || !dials->firmware_usec)
        return fd;
    dials->device_opens += strstr(path, "dev/dri/renderD") || strstr(path, "dev/kfd");
    if (goes_to_firmware(path)) {
        dials->firmware_reads++;
        usleep((useconds_t)dials->firmware_usec);
    }
    return fd;
}

DIR *opendir(const char *path) {
    return fails(dials->open, ENFILE) ? NULL : REAL(opendir)(path);
}

int socket(int domain, int type, int protocol) {
    return fails(dials->open, ENFILE) ? -1 : REAL(socket)(domain, type, protocol);
}

int open(const char *path, int flags, ...) {
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, path, flags, mode);
}
