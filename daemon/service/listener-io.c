#include "daemon/service/listener-io.h"

#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "common/file.h"
#include "common/quantity.h"

/* A peer's goodbye counts as one unread byte, and over TLS as up to 86. No offer is as short. */
#define GOODBYE_MAX_BYTES 100
#define PIPE_BYTES MIB

static char *list_socket_inodes(pid_t pid) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/fd", pid);
    _cleanup_closedir_ DIR *fds = opendir(path);
    struct text inodes = {0};
    char target[64];

    if (!fds)
        return NULL;
    for (const char *name; (name = directory_next(fds));)
        if (file_read_link(dirfd(fds), name, target, sizeof(target)) >= 0 &&
            after_prefix(target, "socket:"))
            text_addf(&inodes, "%s", target + strlen("socket:"));
    return text_take(&inodes);
}

static bool table_shows_unread(char *table, const char *inodes) {
    enum {
        FIELD_STATE = 3,
        FIELD_QUEUES = 4,
        FIELD_INODE = 9
    };

    for (char *line; (line = strsep(&table, "\n"));) {
        const char *fields[FIELD_INODE + 1];
        size_t count = 0;

        for (char *word; count < ELEMENTSOF(fields) && (word = strsep(&line, " "));)
            if (*word)
                fields[count++] = word;

        const char *received =
            count == ELEMENTSOF(fields) ? strchr(fields[FIELD_QUEUES], ':') : NULL;
        if (!received)
            continue;
        bool is_closed = strtoul(fields[FIELD_STATE], NULL, 16) == TCP_CLOSE_WAIT;

        if (strtoul(received + 1, NULL, 16) <= (is_closed ? GOODBYE_MAX_BYTES : 0))
            continue;

        _cleanup_free_ char *inode = xasprintf("[%s]", fields[FIELD_INODE]);
        if (strstr(inodes, inode))
            return true;
    }
    return false;
}

bool listener_may_have_offer(pid_t pid) {
    _cleanup_free_ char *inodes = list_socket_inodes(pid);
    _cleanup_text_ struct text tcp = {0}, tcp6 = {0};

    if (!inodes || process_read_file(pid, "net/tcp", &tcp) < 0 ||
        table_shows_unread(tcp.data, inodes))
        return true;

    int r = process_read_file(pid, "net/tcp6", &tcp6);
    return r < 0 ? r != -ENOENT : table_shows_unread(tcp6.data, inodes);
}

static int open_pipe(struct process_id worker, int number) {
    char path[64];
    struct stat status;

    /* Looked at first, because opening a device has effects. */
    PRINT_STRING(path, "/proc/%d/fd/%d", (int)worker.pid, number);
    _cleanup_close_ int path_fd = open(path, O_PATH | O_CLOEXEC);
    if (path_fd < 0 || fstat(path_fd, &status) < 0 || !S_ISFIFO(status.st_mode) ||
        !process_is_alive(worker))
        return -EBADFD;

    PRINT_STRING(path, "/proc/self/fd/%d", path_fd);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    /* Mostly that is room enough, and no line is lost. */
    if (fd >= 0)
        fcntl(fd, F_SETPIPE_SZ, (int)PIPE_BYTES);
    return fd;
}

struct worker_pipes worker_pipes_open(struct process_id worker) {
    return (struct worker_pipes){
        {open_pipe(worker, STDOUT_FILENO), open_pipe(worker, STDERR_FILENO)}};
}

void worker_pipes_relieve(const struct worker_pipes *pipes) {
    char chunk[16 * KIB];
    int unread;

    FOR_EACH(fd, pipes->fds, ELEMENTSOF(pipes->fds))
        while (*fd >= 0 && ioctl(*fd, FIONREAD, &unread) >= 0 &&
               unread > fcntl(*fd, F_GETPIPE_SZ) / 4 && read(*fd, chunk, sizeof(chunk)) > 0)
            continue;
}

void worker_pipes_close(struct worker_pipes *pipes) {
    FOR_EACH(fd, pipes->fds, ELEMENTSOF(pipes->fds))
        closep(fd);
}
