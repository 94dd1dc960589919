/* Where containerd keeps its data, which with Docker's containerd store includes the images. Docker
 * does not tell, and containerd's config can import others and be overruled by its arguments. The
 * database that it has open does tell. */
#include "probes/probe.h"
#include "probes/sysfs.h"

#define DATABASE "/io.containerd.metadata.v1.bolt/meta.db"

/* Returns whether the process has containerd's database open. Sets `root` to its data folder, and
 * `inodes` to its sockets, as "[1][2]". */
static bool read_descriptors(pid_t pid, char root[static PATH_SIZE], struct text *inodes) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/fd", pid);
    _cleanup_closedir_ DIR *fds = directory_open(path);
    char target[PATH_SIZE];

    *root = '\0';
    for (const char *name; fds && (name = directory_next(fds));) {
        if (file_read_link(dirfd(fds), name, target, sizeof(target)) < 0)
            continue;
        if (ends_with(target, DATABASE))
            print_string(root, PATH_SIZE, "%.*s", (int)(strlen(target) - strlen(DATABASE)), target);
        text_addf(inodes, "%s", after_prefix(target, "socket:") ?: "");
    }
    return *root;
}

static bool is_listed(const struct containerd_facts *found, const char *path) {
    FOR_EACH(socket, found->sockets, found->count)
        if (streq(socket->path, path))
            return true;
    return false;
}

/* The table is that of our own network, so a containerd in a container has no socket in it. A line
 * ends in the socket's inode and its path. */
static void add_sockets(const char *root, const char *inodes, struct containerd_facts *found) {
    _cleanup_text_ struct text table = {0};

    file_read("/proc/self/net/unix", 16 * MIB, &table, NULL);
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));) {
        char *path = strstr(line, " /");

        if (!path || found->count == CONTAINERD_SOCKETS_MAX)
            continue;
        *path++ = '\0';
        _cleanup_free_ char *inode = xasprintf("[%s]", (strrchr(line, ' ') ?: " ") + 1);

        if (strstr(inodes, inode) && !is_listed(found, path)) {
            COPY_STRING(found->sockets[found->count].path, path);
            COPY_STRING(found->sockets[found->count].root, root);
            found->count++;
        }
    }
}

static int observe(const struct subject *subject, void *facts) {
    probe_note("/proc");
    _cleanup_closedir_ DIR *proc = directory_open("/proc");

    if (!proc)
        return negative_errno();
    for (struct process process; process_next(proc, &process);) {
        _cleanup_text_ struct text inodes = {0};
        struct credentials user;
        char root[PATH_SIZE];

        /* A job can give a process any name, so only root's count. */
        if (streq(process.name, "containerd") &&
            process_read_credentials((pid_t)process.id.pid, &user) >= 0 && user.uid == 0 &&
            read_descriptors((pid_t)process.id.pid, root, &inodes))
            add_sockets(root, text_string(&inodes), facts);
    }
    return 0;
}

DEFINE_USED_SIZE(containerd_facts, sockets, count)

const struct probe probe_containerd = {
    .name = "containerd",
    .per = PER_NODE,
    .rounds = 6,
    .shapes = true,
    .observe = observe,
    .used_size = containerd_facts_size,
};
