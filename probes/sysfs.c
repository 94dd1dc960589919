#include "probes/sysfs.h"

#include <grp.h>
#include <stdio.h>

#include "probes/recording.h"

#define LINKS_MAX 8

static int root_fd = AT_FDCWD;
static char unshared_notepad[READING_SIZE];
static _Thread_local char *notepad = unshared_notepad;

int sysfs_set_root(const char *sysroot) {
    if (!sysroot)
        return 0;
    /* The root is kept open, so that a runner's user needs no access to the folders above it. */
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

static int open_noted(const char *path, int flags) {
    int fd = openat(root_fd, path, flags | O_CLOEXEC | O_NOCTTY, 0);

    return fd < 0 ? file_note_shortage(negative_errno()) : fd;
}

/* An empty file in a capture may stand for a read that failed. */
static int recorded_error(const char *path) {
    _cleanup_free_ char *sidecar =
        root_fd == AT_FDCWD ? NULL : xasprintf("%s" RECORDED_ERROR_SUFFIX, path);
    char number[16];

    return sidecar && file_read_small(root_fd, sidecar, number, sizeof(number)) > 0
               ? -(int)(strtoul(number, NULL, 10) % 256)
               : 0;
}

/* Returns the result of reading the noted file, and records it for a capture. */
static int conclude_read(const char *path, const void *content, int result) {
    result = result ?: recorded_error(path);
    if (!recording_is_on() || result == -ENOENT)
        return result;

    _cleanup_free_ char *sidecar = xasprintf("%s" RECORDED_ERROR_SUFFIX, notepad);
    recording_add((struct record){RECORD_FILE, .size = (uint32_t)MAX(result, 0)}, notepad, content);
    if (result < 0)
        recording_add_text(sidecar, "%d\n", -result);
    return result;
}

int sysfs_read_bytes(void *buffer, size_t size, const char *format, ...) {
    const char *path = NOTE_PATH(format);
    _cleanup_close_ int fd = open_noted(path, O_RDONLY | O_NONBLOCK);
    size_t used = 0;
    ssize_t length = 1;

    if (fd < 0)
        return conclude_read(path, buffer, fd);
    /* A binary attribute comes whole from one read. A long list comes in pieces. */
    while (used < size && length > 0 && (used == 0 || size > ATTRIBUTE_SIZE)) {
        length = read(fd, (char *)buffer + used, size - used);
        used += (size_t)MAX(length, 0);
    }
    return conclude_read(path, buffer, length < 0 ? negative_errno() : (int)used);
}

static int read_text_at(int folder_fd, const char *name, const char *path, char *buffer,
                        size_t size) {
    char content[ATTRIBUTE_SIZE];
    int r =
        conclude_read(path, content, file_read_small(folder_fd, name, content, sizeof(content)));

    if (r < 0)
        return r;
    if (!copy_string(buffer, size, trim(content)))
        return -EFBIG;
    return *buffer ? (int)strlen(buffer) : -ENODATA;
}

int sysfs_read(char *buffer, size_t size, const char *format, ...) {
    const char *path = NOTE_PATH(format);

    return read_text_at(root_fd, path, path, buffer, size);
}

static int read_u64_at(int folder_fd, const char *name, const char *path, uint64_t *ret) {
    char text[32];
    int r = read_text_at(folder_fd, name, path, text, sizeof(text));

    if (r < 0)
        return r;
    return parse_u64(text, after_prefix(text, "0x") ? 16 : 10, ret) < 0 ? -EBADMSG : 0;
}

int sysfs_read_u64(uint64_t *ret, const char *format, ...) {
    const char *path = NOTE_PATH(format);

    return read_u64_at(root_fd, path, path, ret);
}

int sysfs_read_u64_in(DIR *folder, const char *name, uint64_t *ret, const char *format, ...) {
    return read_u64_at(dirfd(folder), name, NOTE_PATH(format), ret);
}

static int read_link(const char *path, char target[static READING_SIZE]) {
    int r = file_read_link(root_fd, path, target, READING_SIZE);

    if (r >= 0)
        recording_add((struct record){RECORD_LINK, .size = (uint32_t)strlen(target)}, notepad,
                      target);
    return r;
}

int sysfs_read_link(char *buffer, size_t size, const char *format, ...) {
    char target[READING_SIZE];
    int r = read_link(NOTE_PATH(format), target);

    if (r < 0)
        return r;
    return copy_string(buffer, size, path_basename(target)) ? 0 : -ENAMETOOLONG;
}

void sysfs_follow_links(char path[static READING_SIZE]) {
    char target[READING_SIZE];

    probe_note("%s", path);
    for (int i = 0; i < LINKS_MAX && read_link(notepad + (root_fd != AT_FDCWD), target) >= 0; i++) {
        _cleanup_free_ char *folder = *target == '/' ? xstrdup("/") : path_dirname(path);
        const char *rest = target + strspn(target, "/");

        for (; after_prefix(rest, "../"); rest += strlen("../"))
            replace_string(&folder, path_dirname(folder));
        print_string(path, READING_SIZE, "%s/%s", streq(folder, "/") ? "" : folder, rest);
        probe_note("%s", path);
    }
}

int sysfs_open(int flags, const char *format, ...) {
    return open_noted(NOTE_PATH(format), flags);
}

int sysfs_open_directory(DIR **ret, const char *format, ...) {
    int fd = open_noted(NOTE_PATH(format), O_RDONLY | O_DIRECTORY);

    if (fd < 0)
        return fd;
    *ret = must(fdopendir(fd));
    recording_add((struct record){RECORD_FOLDER}, notepad, "");
    return 0;
}

int sysfs_stat(struct stat *ret, const char *format, ...) {
    return fstatat(root_fd, NOTE_PATH(format), ret, 0) < 0 ? negative_errno() : 0;
}

int sysfs_access(int mode, const char *format, ...) {
    const char *path = NOTE_PATH(format);
    int r = faccessat(root_fd, path, mode, 0) < 0 ? negative_errno() : 0;
    struct stat status;

    if (recording_is_on() && fstatat(root_fd, path, &status, 0) >= 0)
        recording_add((struct record){S_ISDIR(status.st_mode) ? RECORD_FOLDER : RECORD_FILE,
                                      (status.st_mode & 0777) | S_IRUSR},
                      notepad, "");
    return r;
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
