#include "common/file.h"

#include <limits.h>
#include <stdio.h>

static _Thread_local int shortage;

int file_note_shortage(int result) {
    if (result == -EMFILE || result == -ENFILE)
        shortage = result;
    return result;
}

/* ENOMEM counts as our own shortage only for plain files. From a device, it may be a fault of the
 * driver. */
static int note_shortage(int result) {
    if (result == -ENOMEM)
        shortage = result;
    return file_note_shortage(result);
}

DIR *directory_open(const char *path) {
    DIR *directory = opendir(path);

    if (!directory)
        note_shortage(negative_errno());
    return directory;
}

int file_take_shortage(void) {
    int r = shortage;

    shortage = 0;
    return r;
}

int file_look(int fd, const char *name, struct statx *ret) {
    ret->stx_attributes = 0;
    return statx(fd, name,
                 AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                 STATX_BASIC_STATS | STATX_BTIME, ret) < 0
               ? negative_errno()
               : 0;
}

static int require_regular(const struct stat *status) {
    if (S_ISREG(status->st_mode))
        return 0;
    return S_ISDIR(status->st_mode) ? -EISDIR : -EBADFD;
}

int file_read_rest(int fd, size_t max_size, struct text *ret) {
    _cleanup_text_ struct text content = {0};

    for (ssize_t length = 1; length > 0;) {
        char chunk[8192];

        length = read(fd, chunk, sizeof(chunk));
        if (length < 0)
            return negative_errno();
        if (content.length + (size_t)length > max_size)
            return -EFBIG;
        text_add(&content, chunk, (size_t)length);
    }
    *ret = content;
    content = (struct text){0};
    return 0;
}

int file_read(const char *path, size_t max_size, struct text *ret, struct stat *ret_status) {
    struct stat status;

    /* The type is checked before the open, since opening a device has effects, and again after it,
     * in case the file was swapped. */
    if (stat(path, &status) < 0)
        return negative_errno();
    int r = require_regular(&status);
    if (r < 0)
        return r;
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0)
        return note_shortage(negative_errno());
    r = require_regular(&status);
    if (r < 0)
        return r;

    if (ret_status)
        *ret_status = status;
    return file_read_rest(fd, max_size, ret);
}

int file_read_small(int dir_fd, const char *path, char *buffer, size_t size) {
    _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return note_shortage(negative_errno());

    /* The kernel hands over an attribute in one read. */
    ssize_t length = read(fd, buffer, size);
    if (length < 0)
        return negative_errno();
    if ((size_t)length == size)
        return -EFBIG;
    buffer[length] = '\0';
    return (int)length;
}

int file_read_link(int dir_fd, const char *path, char *buffer, size_t size) {
    ssize_t length = readlinkat(dir_fd, path, buffer, size);

    if (length < 0)
        return negative_errno();
    if ((size_t)length == size)
        return -ENAMETOOLONG;
    buffer[length] = '\0';
    return 0;
}

int file_write_all(int fd, const char *data, size_t size) {
    while (size > 0) {
        ssize_t written = write(fd, data, size);
        if (written < 0)
            return negative_errno();
        data += written;
        size -= (size_t)written;
    }
    return 0;
}

int file_replace(const char *path, const char *data, size_t size, mode_t mode) {
    _cleanup_free_ char *temporary = xasprintf("%s.XXXXXX", path);
    _cleanup_free_ char *folder = path_dirname(path);
    _cleanup_close_ int fd = mkostemp(temporary, O_CLOEXEC);

    if (fd < 0)
        return negative_errno();
    int r = file_write_all(fd, data, size);
    if (r >= 0 && (fchmod(fd, mode) < 0 || fsync(fd) < 0 || rename(temporary, path) < 0))
        r = negative_errno();
    if (r < 0) {
        unlink(temporary);
        return r;
    }

    _cleanup_close_ int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd >= 0)
        fsync(folder_fd);
    return 0;
}

int make_directories(const char *path, mode_t mode) {
    /* Mostly the folder or its parent is there, and one call does. */
    if (mkdir(path, mode) >= 0 || errno == EEXIST)
        return 0;

    _cleanup_free_ char *partial = xasprintf("%s/", path);

    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST)
            return negative_errno();
        *slash = '/';
    }
    return 0;
}

const char *directory_next(DIR *directory) {
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            return entry->d_name;
    return NULL;
}

const char *path_basename(const char *path) {
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

char *path_dirname(const char *path) {
    const char *slash = strrchr(path, '/');

    return slash ? xstrndup(path, MAX((size_t)(slash - path), 1)) : xstrdup(".");
}

char *path_find_helper(const char *name) {
    static const char *const places[] = {".", "../libexec/runner-health"};
    char program[PATH_MAX];

    /* After an upgrade this link leads to a deleted file, but still names the right folder. */
    if (file_read_link(AT_FDCWD, "/proc/self/exe", program, sizeof(program)) < 0)
        return NULL;

    _cleanup_free_ char *folder = path_dirname(program);
    FOR_EACH(place, places, ELEMENTSOF(places)) {
        _cleanup_free_ char *guess = xasprintf("%s/%s/%s", folder, *place, name);
        char *path = realpath(guess, NULL);

        if (path)
            return path;
    }
    return NULL;
}

char *path_simplify(char *path) {
    char *out = path;

    if (*path != '/')
        return path;
    for (const char *in = path; *(in += strspn(in, "/"));) {
        size_t length = strcspn(in, "/");

        if (length == 2 && after_prefix(in, "..")) {
            out = memrchr(path, '/', (size_t)(out - path)) ?: path;
        } else if (length > 1 || *in != '.') {
            *out++ = '/';
            out = (char *)memmove(out, in, length) + length;
        }
        in += length;
    }
    if (out == path)
        out++;
    *out = '\0';
    return path;
}

bool path_equal(const char *a, const char *b) {
    _cleanup_free_ char *first = path_simplify(xstrdup(a)), *second = path_simplify(xstrdup(b));

    return *first && streq(first, second);
}

bool path_is_within(const char *path, const char *folder) {
    if (!*folder)
        return false;

    _cleanup_free_ char *inner = path_simplify(xstrdup(path)),
                        *outer = path_simplify(xstrdup(folder));
    const char *rest = after_prefix(inner, outer);

    return rest && (*rest == '\0' || *rest == '/' || streq(outer, "/"));
}

const char *error_text(int error) {
    return error == -EBADFD ? "Not a regular file" : strerror(-error);
}
