/* Files, folders and paths. Many files that we read are under a job's control, so reads are bounded
 * in size and never wait on a FIFO. A failure that comes from our own lack of descriptors is
 * remembered, so that it is not mistaken for a missing file. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"

static inline void closep(const int *fd) {
    if (*fd >= 0)
        close(*fd);
}
#define _cleanup_close_ _cleanup_(closep)

DEFINE_CLEANUP(DIR *, closedir)
#define _cleanup_closedir_ _cleanup_(closedirp)

static inline uint64_t statx_usec(struct statx_timestamp time) {
    return timespec_usec((struct timespec){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec});
}

/* Returns 0 if the filesystem records no births, as tmpfs does not before Linux 5.18. */
static inline uint64_t statx_birth_usec(const struct statx *status) {
    return status->stx_mask & STATX_BTIME ? statx_usec(status->stx_btime) : 0;
}

/* Returns the file's birth or, if that is not recorded, the earlier of its atime and mtime. */
static inline uint64_t statx_guess_birth_usec(const struct statx *status) {
    return statx_birth_usec(status)
               ?: MIN(statx_usec(status->stx_atime), statx_usec(status->stx_mtime));
}

static inline bool statx_is_mount(const struct statx *status) {
    return (status->stx_attributes & (STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT)) != 0;
}

/* Calls statx() on a name in a folder, or with "" on the descriptor itself. Follows no link,
 * triggers no automount and asks no file server. */
int file_look(int fd, const char *name, struct statx *ret);

/* Reads a regular file whole. Never waits on a FIFO or opens a device: those give -EBADFD.
 * A file over max_size gives -EFBIG. ret_status may be NULL. */
int file_read(const char *path, size_t max_size, struct text *ret, struct stat *ret_status);
int file_read_rest(int fd, size_t max_size, struct text *ret);

/* Reads a short kernel attribute into `buffer`, with a final NUL. Returns its length. */
int file_read_small(int dir_fd, const char *path, char *buffer, size_t size);

int file_read_link(int dir_fd, const char *path, char *buffer, size_t size);

/* Returns the error if a lack of descriptors or memory has kept this thread from opening a file
 * since the last call, and otherwise 0. After such an error, a file that seemed to be missing may
 * well exist. */
int file_take_shortage(void);
/* Notes a shortage that another way of making a descriptor has met. Returns `result`. */
int file_note_shortage(int result);

int file_write_all(int fd, const char *data, size_t size);

/* Replaces a file by rename, so that a crash or a full disk leaves the old one whole. */
int file_replace(const char *path, const char *data, size_t size, mode_t mode);

int make_directories(const char *path, mode_t mode);

/* Like opendir(), and notes a shortage for file_take_shortage(). */
DIR *directory_open(const char *path);
/* Returns the next entry whose name does not start with a dot, or NULL. */
const char *directory_next(DIR *directory);

const char *path_basename(const char *path);
char *path_dirname(const char *path);
/* Finds a file of ours beside this program, or in libexec. Returns NULL if it is missing. */
char *path_find_helper(const char *name);
/* Rewrites an absolute path in place as the runner does: without ".", "..", and slashes that are
 * doubled or final. It follows no link. Any other path is left as it is. Returns `path`. */
char *path_simplify(char *path);
/* Paths are compared after path_simplify(), without a look at the disk. */
bool path_equal(const char *a, const char *b);
/* Whether `path` is `folder` or lies below it. */
bool path_is_within(const char *path, const char *folder);

/* Like strerror(), for a negative errno. -EBADFD has the meaning that file_read() gives it. */
const char *error_text(int error);
