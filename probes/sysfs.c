#include "probes/sysfs.h"

#include <grp.h>
#include <stdio.h>

static int root_fd = AT_FDCWD;
static char unshared_notepad[READING_SIZE];
static char *notepad = unshared_notepad;

int sysfs_set_root(const char *sysroot) {
    if (!sysroot)
        return 0;
    /* A descriptor, so that a runner's user needs no way through the folders above it. */
    root_fd = open(sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return root_fd < 0 ? negative_errno() : 0;
}

void sysfs_set_notepad(char reading[static READING_SIZE]) {
    notepad = reading;
}

/* Notes the path that the arguments spell, and yields it relative to root_fd. */
#define NOTE_PATH(format)                                    \
    ({                                                       \
        va_list arguments;                                   \
        va_start(arguments, format);                         \
        vsnprintf(notepad, READING_SIZE, format, arguments); \
        va_end(arguments);                                   \
        notepad + (root_fd != AT_FDCWD);                     \
    })

void probe_note(const char *format, ...) {
    (void)NOTE_PATH(format);
}

void mishap_record(struct mishap *mishap, int error) {
    if (mishap->error)
        return;
    mishap->error = error;
    COPY_STRING(mishap->path, notepad);
}

static int read_text(const char *path, char *buffer, size_t size) {
    char content[ATTRIBUTE_SIZE];
    int r = file_read_small(root_fd, path, content, sizeof(content));

    if (r < 0)
        return r;
    if (!copy_string(buffer, size, trim(content)))
        return -EFBIG;
    return *buffer ? (int)strlen(buffer) : -ENODATA;
}

int sysfs_read(char *buffer, size_t size, const char *format, ...) {
    return read_text(NOTE_PATH(format), buffer, size);
}

int sysfs_read_u64(uint64_t *ret, const char *format, ...) {
    char text[32];
    int r = read_text(NOTE_PATH(format), text, sizeof(text));

    if (r < 0)
        return r;
    return parse_u64(text, after_prefix(text, "0x") ? 16 : 10, ret) < 0 ? -EBADMSG : 0;
}

int sysfs_read_link(char *buffer, size_t size, const char *format, ...) {
    char target[PATH_SIZE];
    int r = file_read_link(root_fd, NOTE_PATH(format), target, sizeof(target));

    if (r < 0)
        return r;
    return copy_string(buffer, size, path_basename(target)) ? 0 : -ENAMETOOLONG;
}

int sysfs_open(int flags, const char *format, ...) {
    int fd = openat(root_fd, NOTE_PATH(format), flags | O_CLOEXEC | O_NOCTTY, 0);

    return fd < 0 ? negative_errno() : fd;
}

int sysfs_open_directory(DIR **ret, const char *format, ...) {
    _cleanup_close_ int fd = openat(root_fd, NOTE_PATH(format), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return negative_errno();
    *ret = must(fdopendir(TAKE_FD(fd)));
    return 0;
}

int sysfs_stat(struct stat *ret, const char *format, ...) {
    return fstatat(root_fd, NOTE_PATH(format), ret, 0) < 0 ? negative_errno() : 0;
}

int sysfs_access(int mode, const char *format, ...) {
    return faccessat(root_fd, NOTE_PATH(format), mode, 0) < 0 ? negative_errno() : 0;
}

int properties_get(const char *properties, const char *key, uint64_t *ret) {
    size_t key_length = strlen(key);

    for (const char *at = properties; (at = strstr(at, key)); at += key_length) {
        if ((at != properties && at[-1] != '\n') || at[key_length] != ' ')
            continue;

        const char *value = at + key_length + 1;
        char number[32];
        copy_string(number, MIN(strcspn(value, "\n") + 1, sizeof(number)), value);
        return parse_u64(trim(number), 10, ret) < 0 ? -EBADMSG : 0;
    }
    return -ENODATA;
}

bool gpu_is_asleep(const char *address) {
    char status[32];

    return sysfs_read(status, sizeof(status), PCI_DEVICES "/%s/power/runtime_status", address) >
               0 &&
           (after_prefix(status, "suspend") || streq(status, "resuming"));
}

void group_name_from_file(gid_t gid, char *buffer, size_t size) {
    FILE *file = fopen("/etc/group", "re");

    print_string(buffer, size, "%u", gid);
    if (!file)
        return;
    for (const struct group *group; (group = fgetgrent(file));)
        if (group->gr_gid == gid) {
            copy_string(buffer, size, group->gr_name);
            break;
        }
    fclose(file);
}
