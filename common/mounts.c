#include "common/mounts.h"

#include <sys/sysmacros.h>

#include "common/file.h"
#include "common/quantity.h"

#define TABLE_MAX_BYTES (64 * MIB)

/* The kernel writes a space, and a few other bytes, as a backslash and three octal digits. */
static char *take_field(char **line) {
    char *field = strsep(line, " "), *out = field;

    for (const char *in = field; in && *in; in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    if (out)
        *out = '\0';
    return field;
}

static bool take_number(char **line, const char *separator, uint64_t *ret) {
    const char *digits = strsep(line, separator);

    return digits && parse_u64(digits, 10, ret) >= 0;
}

/* See proc_pid_mountinfo(5). */
static bool parse_line(char *line, struct mount *ret) {
    uint64_t major_number, minor_number;

    if (!take_number(&line, " ", &ret->id) || !take_number(&line, " ", &ret->parent_id) ||
        !take_number(&line, ":", &major_number) || !take_number(&line, " ", &minor_number))
        return false;
    ret->device = makedev((unsigned)major_number, (unsigned)minor_number);
    ret->root = take_field(&line);
    ret->point = take_field(&line);
    while (line && !streq(strsep(&line, " "), "-"))
        continue;
    ret->type = take_field(&line);
    take_field(&line);
    ret->options = take_field(&line);
    return ret->options;
}

int mounts_read(pid_t pid, struct mounts *ret) {
    _cleanup_free_ char *path = xasprintf("/proc/%d/mountinfo", pid ?: getpid());
    int r = file_read(path, TABLE_MAX_BYTES, &ret->content, NULL);
    struct mount mount;

    if (r < 0)
        return r;
    for (char *rest = ret->content.data, *line; (line = strsep(&rest, "\n"));)
        if (parse_line(line, &mount))
            *ARRAY_APPEND(ret->items, ret->count) = mount;
    return 0;
}

void mounts_done(struct mounts *mounts) {
    free(mounts->items);
    text_done(&mounts->content);
}

const struct mount *mounts_find(const struct mounts *mounts, uint64_t id) {
    FOR_EACH(mount, mounts->items, mounts->count)
        if (mount->id == id)
            return mount;
    return NULL;
}

struct location mount_locate(const struct mount *mount, const char *path) {
    return (struct location){.device = mount->device,
                             .path = path_simplify(xasprintf(
                                 "%s/%s", mount->root, after_prefix(path, mount->point) ?: ""))};
}

int location_of_folder(int fd, struct location *ret) {
    _cleanup_free_ char *link = xasprintf("/proc/self/fd/%d", fd);
    _cleanup_(mounts_done) struct mounts mounts = {0};
    char path[PATH_MAX];
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) < 0)
        return negative_errno();
    if (!(status.stx_mask & STATX_MNT_ID))
        return -ENOSYS;
    int r = file_read_link(AT_FDCWD, link, path, sizeof(path)) ?: mounts_read(0, &mounts);
    if (r < 0)
        return r;

    const struct mount *mount = mounts_find(&mounts, status.stx_mnt_id);
    if (!mount)
        return -ENOENT;
    *ret = mount_locate(mount, path);
    return 0;
}
