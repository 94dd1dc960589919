#include "daemon/api/socket.h"

#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/http-local.h"

/* Only a socket that nobody listens on is ours to remove. */
static int remove_stale(const struct sockaddr_un *address) {
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;

    if (lstat(address->sun_path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return -ENOTSOCK;
    if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
        errno != ECONNREFUSED)
        return -EADDRINUSE;
    return unlink(address->sun_path) < 0 ? negative_errno() : 0;
}

int socket_listen_unix(const char *path, mode_t mode) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!COPY_STRING(address.sun_path, path))
        return -ENAMETOOLONG;

    _cleanup_free_ char *folder = path_dirname(path);
    int r = make_directories(folder, 0755);
    if (r >= 0)
        r = remove_stale(&address);
    if (r < 0)
        return r;

    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        chmod(path, mode) < 0 || listen(fd, SOMAXCONN) < 0)
        return negative_errno();
    return TAKE_FD(fd);
}

pid_t socket_find_server(const char *path) {
    _cleanup_close_ int fd = http_local_connect(path, USEC_PER_SEC);
    struct ucred peer;

    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return 0;
    return peer.pid;
}

int socket_listen(const char *path, bool *ret_made) {
    *ret_made = sd_listen_fds(true) <= 0;
    if (*ret_made)
        return socket_listen_unix(path, 0666);
    if (sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0)
        return -ENOTSOCK;
    return fcntl(SD_LISTEN_FDS_START, F_SETFL, O_NONBLOCK) < 0 ? negative_errno()
                                                               : SD_LISTEN_FDS_START;
}

int socket_listen_tcp(const char *address) {
    struct sockaddr_storage parsed;
    int r = address_parse(address, &parsed);

    if (r < 0)
        return r;

    _cleanup_close_ int fd =
        socket(parsed.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&parsed, sizeof(parsed)) < 0 || listen(fd, SOMAXCONN) < 0)
        return negative_errno();
    return TAKE_FD(fd);
}
