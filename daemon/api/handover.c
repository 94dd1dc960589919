#include "daemon/api/handover.h"

#include <sys/wait.h>

#include "common/file.h"
#include "common/log.h"
#include "daemon/api/socket.h"

#define DAEMON_PROCESS_NAME "runner-healthd"
/* The device plugin's call waits for the new daemon meanwhile, and gives up after 5 s. */
#define LET_GO_USEC (3 * USEC_PER_SEC)
#define LOOK_USEC (5 * USEC_PER_MSEC)

void handover_request(const char *socket_path, const char *health_path, sd_event *event,
                      struct health_socket *health) {
    pid_t pid = socket_find_server(socket_path);
    uint64_t limit_usec = now_usec() + LET_GO_USEC;
    struct process old;

    /* A socket that systemd listens on leads to pid 1, so a host's own daemon is left alone. */
    if (pid <= 0 || process_read(pid, &old) < 0 || !streq(old.name, DAEMON_PROCESS_NAME))
        return;
    if (socket_find_server(health_path) == pid)
        health_socket_take_over(health, event, health_path);

    _cleanup_close_ int pidfd = process_open(old.id);
    int r = pidfd < 0 ? pidfd : pidfd_signal(pidfd, HANDOVER_SIGNAL);
    if (r < 0) {
        log_error("cannot ask the daemon with pid %d to stand aside: %s", (int)pid, error_text(r));
        return;
    }
    log_info("taking over from the daemon with pid %d", (int)pid);
    while (access(socket_path, F_OK) == 0 && process_is_alive(old.id) && now_usec() < limit_usec)
        sleep_usec(LOOK_USEC);
}

void handover_stand_aside(struct process_id successor, char *const *argv) {
    char program[PATH_MAX];
    sigset_t signals;

    log_info("the daemon with pid %d has taken over", (int)successor.pid);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    while (process_is_alive(successor))
        if (sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = 200L * 1000 * 1000}) > 0)
            return;

    log_warning("the daemon with pid %d has ended, so we take the node back", (int)successor.pid);
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    /* To run the link itself would name us "exe", and no successor would know us. */
    int r = file_read_link(AT_FDCWD, "/proc/self/exe", program, sizeof(program));
    if (r >= 0 && execv(program, argv) < 0)
        r = negative_errno();
    log_error("cannot start again: %s", error_text(r));
}
