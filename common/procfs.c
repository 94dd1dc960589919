#include "common/procfs.h"

#include <signal.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "common/quantity.h"

/* No real process tree is this deep. The limit ends a walk that reused pids have led in a
 * circle. */
#define ANCESTORS_MAX 128
#define EXITING_FLAG 0x4
#define KERNEL_THREAD_FLAG 0x200000

#define FILE_MAX_BYTES (16 * MIB)

static int kept_fd = -1;

void procfs_keep(void) {
    kept_fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int procfs_open(const char *path, int flags) {
    char whole[128];

    PRINT_STRING(whole, "%s%s", kept_fd < 0 ? "/proc/" : "", path);
    int fd = openat(kept_fd < 0 ? AT_FDCWD : kept_fd, whole, flags | O_CLOEXEC);
    return fd < 0 ? file_note_shortage(negative_errno()) : fd;
}

DIR *procfs_open_directory(const char *path) {
    int fd = procfs_open(path, O_RDONLY | O_DIRECTORY);

    return fd < 0 ? NULL : must(fdopendir(fd));
}

int procfs_read_link(const char *path, char *buffer, size_t size) {
    _cleanup_free_ char *whole = xasprintf("%s%s", kept_fd < 0 ? "/proc/" : "", path);

    return file_read_link(kept_fd < 0 ? AT_FDCWD : kept_fd, whole, buffer, size);
}

int process_read(pid_t pid, struct process *ret) {
    enum {
        FIELD_STATE = 3,
        FIELD_PARENT = 4,
        FIELD_FLAGS = 9,
        FIELD_THREADS = 20,
        FIELD_START = 22
    };
    struct process process = {.id.pid = pid};
    char path[64], line[1024];
    unsigned long flags = 0;

    PRINT_STRING(path, "%s%d/stat", kept_fd < 0 ? "/proc/" : "", pid);
    int r = file_read_small(kept_fd < 0 ? AT_FDCWD : kept_fd, path, line, sizeof(line));
    if (r < 0)
        return r == -ENOENT ? -ESRCH : r;

    /* The name may hold spaces and parentheses of its own. */
    char *name = strchr(line, '('), *rest = strrchr(line, ')');
    if (!name || !rest || rest[1] != ' ')
        return -EBADMSG;
    *rest = '\0';
    rest += 2;
    COPY_STRING(process.name, name + 1);

    for (int field = FIELD_STATE; field <= FIELD_START; field++) {
        const char *word = strsep(&rest, " ");
        if (!word)
            return -EBADMSG;
        if (field == FIELD_STATE)
            process.state = *word;
        else if (field == FIELD_PARENT)
            process.parent = (pid_t)strtol(word, NULL, 10);
        else if (field == FIELD_FLAGS)
            flags = strtoul(word, NULL, 10);
        /* A process whose first thread has exited reads as a zombie while the others run. */
        else if (field == FIELD_THREADS && process.state == 'Z' && strtoul(word, NULL, 10) > 1)
            process.state = 'D';
        else if (field == FIELD_START)
            process.id.start_ticks = strtoull(word, NULL, 10);
    }
    process.of_kernel = flags & KERNEL_THREAD_FLAG;
    process.is_exiting = flags & EXITING_FLAG;
    *ret = process;
    return 0;
}

bool process_next(DIR *proc, struct process *ret) {
    uint64_t pid;

    for (const char *name; (name = directory_next(proc));)
        if (parse_u64(name, 10, &pid) >= 0 && process_read((pid_t)pid, ret) >= 0 &&
            ret->state != 'Z' && !ret->of_kernel)
            return true;
    return false;
}

/* Returns -ESRCH if the process is gone or a zombie, or its pid has been reused. */
static int check_alive(struct process_id id) {
    struct process process;
    int r = id.pid > 0 ? process_read((pid_t)id.pid, &process) : -ESRCH;

    return r >= 0 && (!process_id_equal(process.id, id) || process.state == 'Z') ? -ESRCH : r;
}

bool process_is_alive(struct process_id id) {
    int r = check_alive(id);

    return r >= 0 || (r != -ESRCH && (kill((pid_t)id.pid, 0) == 0 || errno != ESRCH));
}

int process_find_ancestor(pid_t pid, const char *name, struct process *ret, pid_t *ret_child) {
    pid_t child = 0;

    for (int depth = 0; pid > 0 && depth < ANCESTORS_MAX; depth++) {
        struct process process;
        int r = process_read(pid, &process);
        if (r < 0)
            return r;
        if (streq(process.name, name)) {
            *ret = process;
            if (ret_child)
                *ret_child = child;
            return 0;
        }
        child = pid;
        pid = process.parent;
    }
    return -ESRCH;
}

static int read_live_child(const char *pid, pid_t parent, const char *name, struct process *ret) {
    uint64_t number;
    int r = parse_u64(pid, 10, &number) < 0 ? -ESRCH : process_read((pid_t)number, ret);

    return r >= 0 && (ret->parent != parent || ret->state == 'Z' || !streq(ret->name, name))
               ? -ESRCH
               : r;
}

static int scan_for_child(pid_t parent, const char *name, struct process *ret) {
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");

    if (!proc)
        return negative_errno();
    while (process_next(proc, ret))
        if (ret->parent == parent && streq(ret->name, name))
            return 0;
    return -ESRCH;
}

int process_find_child(pid_t parent, const char *name, struct process *ret) {
    char path[64], children[4096];

    _cleanup_close_ int own_fd = procfs_open("thread-self/children", O_PATH);

    /* A kernel without CONFIG_PROC_CHILDREN has no such lists, so all of /proc is searched. */
    if (own_fd < 0)
        return own_fd == -ENOENT ? scan_for_child(parent, name, ret) : own_fd;

    PRINT_STRING(path, "%d/task", parent);
    _cleanup_closedir_ DIR *threads = procfs_open_directory(path);
    if (!threads)
        return errno == ENOENT ? -ESRCH : negative_errno();

    /* Each thread lists only the children that it forked. */
    for (const char *thread; (thread = directory_next(threads));) {
        PRINT_STRING(path, "%s/children", thread);
        int r = file_read_small(dirfd(threads), path, children, sizeof(children));
        if (r < 0 && r != -ENOENT && r != -ESRCH)
            return r;
        for (char *rest = r > 0 ? children : NULL, *pid; (pid = strsep(&rest, " "));) {
            r = read_live_child(pid, parent, name, ret);
            if (r != -ESRCH)
                return r;
        }
    }
    return -ESRCH;
}

int process_read_file(pid_t pid, const char *name, struct text *ret) {
    char path[96];

    PRINT_STRING(path, "%d/%s", pid, name);
    _cleanup_close_ int fd = procfs_open(path, O_RDONLY);
    return fd < 0 ? fd : file_read_rest(fd, FILE_MAX_BYTES, ret);
}

static int find_field(const struct text *status, const char *field, char **ret) {
    for (const char *line = status->data; *line; line += strcspn(line, "\n"), line += *line == '\n')
        if (after_prefix(line, field)) {
            _cleanup_free_ char *rest =
                xstrndup(line + strlen(field), strcspn(line, "\n") - strlen(field));

            *ret = xstrdup(trim(rest));
            return 0;
        }
    return -ENODATA;
}

int process_read_status(pid_t pid, const char *field, char **ret) {
    _cleanup_text_ struct text status = {0};
    int r = process_read_file(pid, "status", &status);

    return r < 0 ? r : find_field(&status, field, ret);
}

/* The Uid and Gid lines end with the id that counts for file access. */
static unsigned last_id(const char *line) {
    const char *tab = strrchr(line, '\t');

    return (unsigned)strtoul(tab ? tab : line, NULL, 10);
}

int process_read_credentials(pid_t pid, struct credentials *ret) {
    _cleanup_free_ char *uids = NULL, *gids = NULL, *groups = NULL;
    _cleanup_text_ struct text status = {0};
    int r = process_read_file(pid, "status", &status);

    if (r < 0)
        return r;
    if (find_field(&status, "Uid:", &uids) < 0 || find_field(&status, "Gid:", &gids) < 0 ||
        find_field(&status, "Groups:", &groups) < 0)
        return -ENODATA;

    ret->uid = last_id(uids);
    ret->gid = last_id(gids);
    ret->n_groups = 0;
    for (char *rest = groups, *word; (word = strsep(&rest, " "));)
        if (*word)
            credentials_add_group(ret, (gid_t)strtoul(word, NULL, 10));
    return 0;
}

int process_open(struct process_id id) {
    if (id.pid <= 0)
        return -ESRCH;

    _cleanup_close_ int fd = (int)syscall(SYS_pidfd_open, (pid_t)id.pid, 0);
    if (fd < 0)
        return negative_errno();
    /* The check comes after the open, or the pid could be reused between the two. */
    return check_alive(id) ?: TAKE_FD(fd);
}

int pidfd_signal(int pidfd, int signal_number) {
    return syscall(SYS_pidfd_send_signal, pidfd, signal_number, NULL, 0) < 0 ? negative_errno() : 0;
}

bool process_mask_has(pid_t pid, const char *field, int signal_number) {
    _cleanup_free_ char *mask = NULL;

    return process_read_status(pid, field, &mask) >= 0 &&
           (strtoull(mask, NULL, 16) & BIT(signal_number - 1));
}

bool process_is_deaf(pid_t pid) {
    _cleanup_free_ char *pids = NULL;
    bool is_init = process_read_status(pid, "NSpid:", &pids) >= 0 && ends_with(pids, "\t1");
    char path[64], children[64];

    if (!is_init || process_mask_has(pid, "SigCgt:", SIGTERM) ||
        process_mask_has(pid, "SigBlk:", SIGTERM))
        return process_mask_has(pid, "SigIgn:", SIGTERM);

    /* An init that waits in sigwait(), as tini does, shows no handler. It is told by having a
     * child. */
    PRINT_STRING(path, "/proc/%d/task/%d/children", pid, pid);
    return file_read_small(AT_FDCWD, path, children, sizeof(children)) == 0;
}

uint64_t ticks_now(void) {
    return clock_usec(CLOCK_BOOTTIME) * (uint64_t)sysconf(_SC_CLK_TCK) / USEC_PER_SEC;
}

uint64_t process_start_wall_usec(struct process_id id) {
    uint64_t boot_wall_usec = usec_between(clock_usec(CLOCK_BOOTTIME), clock_usec(CLOCK_REALTIME));

    return boot_wall_usec + id.start_ticks * USEC_PER_SEC / (uint64_t)sysconf(_SC_CLK_TCK);
}
