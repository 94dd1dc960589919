#include "common/command.h"

#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/procfs.h"

#define POLL_MSEC 10
#define COULD_NOT_RUN 126

static volatile sig_atomic_t cancelled;

static void cancel(int signal_number) {
    cancelled = true;
}

/* Unless the config says otherwise, root's command gets no rights at all. */
static int find_user(const char *name, struct credentials *ret, const struct passwd **ret_user) {
    if (!*name && geteuid() == 0)
        name = "nobody";
    const struct passwd *user = *name ? getpwnam(name) : getpwuid(geteuid());
    int count = GROUPS_MAX;

    if (!user)
        return -ENOENT;
    if (geteuid() != 0 && user->pw_uid != geteuid())
        return -EPERM;
    *ret = (struct credentials){.uid = user->pw_uid, .gid = user->pw_gid};
    getgrouplist(user->pw_name, user->pw_gid, ret->groups, &count);
    ret->n_groups = MIN((size_t)count, GROUPS_MAX);
    *ret_user = user;
    return 0;
}

static void set_environment(const char *const *variables, const struct passwd *user) {
    clearenv();
    setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", true);
    setenv("HOME", user->pw_dir, true);
    setenv("USER", user->pw_name, true);
    for (; variables && *variables; variables += 2)
        setenv(variables[0], variables[1], true);
}

__attribute__((noreturn)) static void
become_command(const char *command, const struct credentials *credentials, int output_fd) {
    sigset_t none;

    sigemptyset(&none);
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (setpgid(0, 0) >= 0 && dup2(output_fd, STDOUT_FILENO) >= 0 &&
        dup2(output_fd, STDERR_FILENO) >= 0 && chdir("/") >= 0 &&
        credentials_become(credentials) >= 0)
        execl("/bin/sh", "sh", "-c", command, NULL);
    _exit(COULD_NOT_RUN);
}

/* Keeps the start of the output, and drains the rest so that the command is never held up. */
static void read_output(int *fd, struct command_result *result) {
    size_t used = strlen(result->output);
    char chunk[16384];

    if (poll(&(struct pollfd){.fd = *fd, .events = POLLIN}, 1, POLL_MSEC) <= 0)
        return;

    ssize_t length = read(*fd, chunk, sizeof(chunk) - 1);
    if (length <= 0) {
        close(TAKE_FD(*fd));
        return;
    }
    chunk[length] = '\0';
    copy_string(result->output + used, sizeof(result->output) - used,
                chunk + (used ? 0 : strspn(chunk, WHITESPACE)));
}

/* The process is left a zombie, so that its group's id cannot be reused yet. */
static bool has_exited(pid_t pid, siginfo_t *info) {
    info->si_pid = 0;
    return waitid(P_PID, (id_t)pid, info, WEXITED | WNOHANG | WNOWAIT) < 0 || info->si_pid != 0;
}

/* We go by ancestry and not by process group, because `timeout` and `setsid` leave the group. */
static void signal_descendants(pid_t ancestor, int signal_number) {
    _cleanup_closedir_ DIR *proc = opendir("/proc");

    for (struct process process, above; proc && process_next(proc, &process);) {
        for (above = process; above.parent > 0 && above.parent != ancestor &&
                              process_read(above.parent, &above) >= 0;)
            continue;

        _cleanup_close_ int fd = above.parent == ancestor ? process_open(process.id) : -1;
        if (fd >= 0)
            pidfd_signal(fd, signal_number);
    }
}

static int watch_over(pid_t pid, int *output_fd, uint64_t timeout_usec,
                      struct command_result *result) {
    uint64_t deadline_usec = now_usec() + timeout_usec;
    siginfo_t info;

    while (!has_exited(pid, &info) && !cancelled && now_usec() < deadline_usec)
        read_output(output_fd, result);

    int r = 0;
    if (info.si_pid == 0)
        r = cancelled ? -ECANCELED : -ETIME;
    else
        result->exit_status = (unsigned)info.si_status + (info.si_code == CLD_EXITED ? 0 : 128);

    /* Whatever the command started ends with it. As their subreaper, we can wait for all of them.
     */
    uint64_t grace_usec = now_usec() + COMMAND_GRACE_USEC;
    signal_descendants(getpid(), SIGTERM);
    for (pid_t reaped = 0; reaped >= 0; reaped = waitpid(-1, NULL, WNOHANG)) {
        if (now_usec() > grace_usec)
            signal_descendants(getpid(), SIGKILL);
        read_output(output_fd, result);
    }

    /* A Nagios plugin's first line is its summary, and performance data follows a bar. */
    result->output[strcspn(result->output, "|\r\n")] = '\0';
    trim(result->output);
    return r;
}

int command_run(const struct command *command, struct command_result *result) {
    struct credentials credentials;
    const struct passwd *user;
    int pipe_fds[2];
    sigset_t signals;
    int r = find_user(command->user, &credentials, &user);

    if (r < 0) {
        PRINT_STRING(result->output, "as user \"%s\"", command->user);
        return r;
    }
    set_environment(command->variables, user);

    signal(SIGTERM, cancel);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        pipe2(pipe_fds, O_CLOEXEC) < 0)
        return negative_errno();

    pid_t pid = fork();
    if (pid < 0)
        return negative_errno();
    if (pid == 0)
        become_command(command->line, &credentials, pipe_fds[1]);
    setpgid(pid, pid);

    close(pipe_fds[1]);
    return watch_over(pid, &pipe_fds[0], command->timeout_usec, result);
}
