/* Usage: hang FILE CONTENT FLAG
 *
 * Mounts itself over one file. While FLAG exists a read does not return, and a reader that is sent
 * SIGKILL stays in state D, as it would in a wedged GPU driver. Each such reader's pid is added to
 * FLAG. */
#define FUSE_USE_VERSION 31
#include <fuse.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define HANG_LIMIT_SEC 120

static const char *content, *flag;
static size_t content_size;

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file) {
    *status = (struct stat){.st_mode = S_IFREG | 0666, .st_nlink = 1, .st_size = 4096};
    return 0;
}

static int on_open(const char *path, struct fuse_file_info *file) {
    file->direct_io = 1;
    return 0;
}

static int on_read(const char *path, char *buffer, size_t size, off_t offset,
                   struct fuse_file_info *file) {
    int flag_fd = open(flag, O_WRONLY | O_APPEND);
    size_t length = content_size;

    if (flag_fd >= 0) {
        dprintf(flag_fd, "%d\n", fuse_get_context()->pid);
        close(flag_fd);
    }
    for (time_t limit = time(NULL) + HANG_LIMIT_SEC; access(flag, F_OK) == 0 && time(NULL) < limit;)
        usleep(10000);
    length = (size_t)offset < length ? length - (size_t)offset : 0;
    length = length < size ? length : size;
    memcpy(buffer, content + (length ? offset : 0), length);
    return (int)length;
}

int main(int argc, char **argv) {
    static const struct fuse_operations operations = {
        .getattr = on_getattr, .open = on_open, .read = on_read};
    static char foreground[] = "-f", options[] = "-oallow_other,max_idle_threads=64";

    if (argc != 4)
        return 2;
    content = argv[2];
    content_size = strlen(content);
    flag = argv[3];
    return fuse_main(4, ((char *[]){argv[0], foreground, options, argv[1], NULL}), &operations,
                     NULL);
}
