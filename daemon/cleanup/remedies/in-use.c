#include "daemon/cleanup/remedies/in-use.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

static struct used_inode inode_of(const struct statx *status) {
    return (struct used_inode){makedev(status->stx_dev_major, status->stx_dev_minor),
                               status->stx_ino};
}

static int compare_inodes(const void *a, const void *b) {
    const struct used_inode *first = a, *second = b;

    if (first->device != second->device)
        return first->device < second->device ? -1 : 1;
    if (first->number != second->number)
        return first->number < second->number ? -1 : 1;
    return first->is_hooks_folder - second->is_hooks_folder;
}

/* Follows links. It asks no file server, which may be down. */
static int look_through(int folder_fd, const char *name, struct used_inode *ret) {
    struct statx status;

    if (statx(folder_fd, name, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_INO, &status) < 0)
        return negative_errno();
    *ret = inode_of(&status);
    return 0;
}

static void add_inode(struct uses *uses, int folder_fd, const char *name, bool is_hooks_folder) {
    struct used_inode inode = {0};

    if (look_through(folder_fd, name, &inode) < 0)
        return;
    inode.is_hooks_folder = is_hooks_folder;
    *ARRAY_APPEND(uses->inodes, uses->n_inodes) = inode;
}

/* An overlay names its folders only in its options, as in lowerdir=/a:/b,upperdir=/c. */
static void add_layers(struct uses *uses, const char *options) {
    _cleanup_free_ char *copy = xstrdup(options);

    for (char *rest = copy, *word; (word = strsep(&rest, ",=:"));)
        if (*word == '/')
            add_inode(uses, AT_FDCWD, word, false);
}

static void add_mounts(struct uses *uses, pid_t pid) {
    _cleanup_(mounts_done) struct mounts mounts = {0};

    mounts_read(pid, &mounts);
    FOR_EACH(mount, mounts.items, mounts.count) {
        const struct mount *parent = mounts_find(&mounts, mount->parent_id);

        *ARRAY_APPEND(uses->mounted, uses->n_mounted) = mount_locate(mount, mount->point);
        if (parent)
            *ARRAY_APPEND(uses->mounted, uses->n_mounted) = mount_locate(parent, mount->point);
        if (streq(mount->type, "overlay"))
            add_layers(uses, mount->options);
    }
}

/* Processes with one namespace and one root have the same table of mounts. */
static bool has_new_view(json_t *seen, int process_fd) {
    struct used_inode namespace = {0}, root = {0};
    char key[64];

    if (look_through(process_fd, "ns/mnt", &namespace) < 0 ||
        look_through(process_fd, "root", &root) < 0)
        return true;
    PRINT_STRING(key, "%" PRIx64 " %" PRIx64 " %" PRIx64, namespace.number, (uint64_t)root.device,
                 root.number);
    return !json_object_get(seen, key) && json_object_set_new(seen, key, json_true()) == 0;
}

static void add_process(struct uses *uses, pid_t pid, bool is_hook, json_t *seen_views) {
    _cleanup_free_ char *own = xasprintf("%d", pid), *descriptors = xasprintf("%d/fd", pid);
    _cleanup_closedir_ DIR *process = procfs_open_directory(own),
                           *fds = procfs_open_directory(descriptors);

    if (!process)
        return;
    add_inode(uses, dirfd(process), "cwd", is_hook);
    add_inode(uses, dirfd(process), "root", false);
    for (const char *name; fds && (name = directory_next(fds));)
        add_inode(uses, dirfd(fds), name, false);
    if (has_new_view(seen_views, dirfd(process)))
        add_mounts(uses, pid);
}

int uses_load(struct uses *uses, const struct workers *workers) {
    _cleanup_closedir_ DIR *proc = procfs_open_directory(".");
    _cleanup_json_ json_t *seen_views = must(json_object());

    if (!proc)
        return negative_errno();
    /* It is sent when someone opens a leased file. */
    signal(SIGIO, SIG_IGN);
    for (struct process process; process_next(proc, &process);)
        if (process.id.pid != getpid())
            add_process(uses, (pid_t)process.id.pid,
                        workers_have_hook(workers, (pid_t)process.id.pid), seen_views);
    if (uses->inodes)
        qsort(uses->inodes, uses->n_inodes, sizeof(*uses->inodes), compare_inodes);
    return file_take_shortage();
}

void uses_done(struct uses *uses) {
    FOR_EACH(location, uses->mounted, uses->n_mounted)
        free(location->path);
    free(uses->mounted);
    free(uses->inodes);
}

bool uses_have_mount(const struct uses *uses, const struct location *folder, const char *name) {
    _cleanup_free_ char *path = path_simplify(xasprintf("%s/%s", folder->path, name));

    FOR_EACH(mounted, uses->mounted, uses->n_mounted)
        if (mounted->device == folder->device && after_prefix(mounted->path, path) &&
            path_is_within(mounted->path, path))
            return true;
    return false;
}

static bool has_inode(const struct uses *uses, const struct statx *status, bool is_hooks_folder) {
    struct used_inode wanted = inode_of(status);

    wanted.is_hooks_folder = is_hooks_folder;
    return uses->inodes &&
           bsearch(&wanted, uses->inodes, uses->n_inodes, sizeof(wanted), compare_inodes);
}

/* The kernel grants a lease only if no other descriptor or mapping of the file exists. */
static bool can_lease(int folder_fd, const char *name) {
    _cleanup_close_ int fd =
        openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd >= 0 && fcntl(fd, F_SETLEASE, F_WRLCK) >= 0;
}

/* To connect a datagram socket sends nothing, and is refused only if nobody is bound there. */
static bool is_dead_socket(int folder_fd, const char *name) {
    _cleanup_close_ int file_fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC),
                        fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    PRINT_STRING(address.sun_path, "/proc/self/fd/%d", file_fd);
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 &&
           errno == ECONNREFUSED;
}

bool uses_have_file(const struct uses *uses, int folder_fd, const char *name,
                    const struct statx *status, bool counts_hooks) {
    if (has_inode(uses, status, false) || (counts_hooks && has_inode(uses, status, true)))
        return true;
    if (S_ISREG(status->stx_mode))
        return !can_lease(folder_fd, name);
    return S_ISSOCK(status->stx_mode) && !is_dead_socket(folder_fd, name);
}
