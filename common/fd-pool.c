#include "common/fd-pool.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/file.h"

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static bool is_open(const struct fd_pool *pool) {
    return pool->fds[1] > 0;
}

void fd_pool_open(struct fd_pool *pool) {
    int fds[2];

    if (!is_open(pool) &&
        socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds) >= 0)
        *pool = (struct fd_pool){{fds[0], fds[1]}};
}

void fd_pool_close(struct fd_pool *pool) {
    if (is_open(pool)) {
        close(pool->fds[0]);
        close(pool->fds[1]);
    }
    *pool = (struct fd_pool){0};
}

bool fd_pool_put(const struct fd_pool *pool, int fd, uint64_t tag) {
    union control control = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){&tag, sizeof(tag)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    control.header.cmsg_len = CMSG_LEN(sizeof(fd));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    bool is_kept = is_open(pool) && sendmsg(pool->fds[1], &message, MSG_NOSIGNAL) >= 0;

    close(fd);
    return is_kept;
}

static int receive(const struct fd_pool *pool, uint64_t *ret_tag) {
    union control control;
    struct msghdr message = {.msg_iov = &(struct iovec){ret_tag, sizeof(*ret_tag)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    int fd;

    if (!is_open(pool) || recvmsg(pool->fds[0], &message, MSG_CMSG_CLOEXEC) < 0 ||
        !CMSG_FIRSTHDR(&message))
        return -ENOENT;
    memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
    return fd;
}

int fd_pool_take(const struct fd_pool *pool, uint64_t tag) {
    uint64_t own_tag = 0;

    for (int fd; (fd = receive(pool, &own_tag)) >= 0; close(fd))
        if (own_tag == tag && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 0)
            return fd;
    return -ENOENT;
}
