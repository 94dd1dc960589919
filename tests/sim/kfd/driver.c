/* The line to sim/driver.py. Its closing tells that the process has gone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "tests/sim/kfd/kfd.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int line = -1;

struct reply driver_tell(const char *what, const struct gpu *gpu, uint64_t amount) {
    struct sockaddr_un address = {AF_UNIX};
    struct reply reply = {0};
    char text[128] = "", *rest;

    pthread_mutex_lock(&lock);
    if (line < 0) {
        snprintf(address.sun_path, sizeof(address.sun_path), "%s/driver.sock",
                 getenv("SIM_SYSROOT"));
        line = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if (connect(line, (struct sockaddr *)&address, sizeof(address)) < 0)
            _exit(99);
    }
    dprintf(line, "%d %s %u %ju", getpid(), what, gpu ? gpu->id : 0, (uintmax_t)amount);
    if (read(line, text, sizeof(text) - 1) <= 0)
        _exit(99);
    pthread_mutex_unlock(&lock);
    reply.free_bytes = strtoull(text, &rest, 10);
    snprintf(reply.fault, sizeof(reply.fault), "%s", rest + 1);
    return reply;
}

bool is_fault(struct reply reply, const char *fault) {
    return strcmp(reply.fault, fault) == 0;
}

void violation(const char *what) {
    char message[96];

    snprintf(message, sizeof(message), "violation:%s", what);
    driver_tell(message, NULL, 0);
    _exit(99);
}

uint64_t now_nsec(void) {
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}
