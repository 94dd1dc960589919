#include "node/storage/state.h"

#include <stdio.h>

#include "common/file.h"
#include "common/quantity.h"

#define WRITE_MAX_BYTES (16 * MIB)
/* Larger, since earlier releases put no limit on what they wrote. */
#define READ_MAX_BYTES (64 * MIB)
/* Room to grow into on a full disk: some fifty latches. */
#define HEADROOM_BYTES (32 * KIB)
/* A file with more padding than the records and events that may wait could ever need is cut. */
#define PADDING_MAX_BYTES (8 * MIB)

int state_read_file(const char *path, json_t **ret) {
    _cleanup_text_ struct text content = {0};
    int r = file_read(path, READ_MAX_BYTES, &content, NULL);

    if (r < 0)
        return r;

    _cleanup_json_ json_t *state = json_loadb(content.data, content.length, 0, NULL);
    if (json_get_u64(state, "version") == 0)
        return -EBADMSG;
    *ret = TAKE_PTR(state);
    return 0;
}

char *state_spare_path(const char *path) {
    _cleanup_free_ char *folder = path_dirname(path);

    return xasprintf("%s/.%s.spare", folder, path_basename(path));
}

char *state_side_path(const char *path) {
    return xasprintf("%s.v%d", path, STATE_VERSION);
}

static int read_or_spare(const char *path, json_t **ret) {
    _cleanup_free_ char *spare = state_spare_path(path);
    int r = state_read_file(path, ret);

    return r < 0 && r != -ENOENT && state_read_file(spare, ret) >= 0 ? 0 : r;
}

int state_read(const char *path, json_t **ret) {
    _cleanup_free_ char *side_path = state_side_path(path);
    _cleanup_json_ json_t *state = NULL, *side = NULL;
    int r = read_or_spare(path, &state);

    if (read_or_spare(side_path, &side) >= 0 &&
        json_get_u64(side, "serial") > json_get_u64(state, "serial")) {
        *ret = TAKE_PTR(side);
        return 0;
    }
    if (r >= 0)
        *ret = TAKE_PTR(state);
    return r;
}

/* Overwrites a file in place, and pads it with spaces so that it keeps its blocks. */
static int overwrite(const char *path, const char *content, mode_t mode, bool syncs) {
    _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, mode);
    size_t length = strlen(content);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return negative_errno();

    size_t size = (size_t)status.st_size;
    if (size <= length || size > MIN(length + PADDING_MAX_BYTES, WRITE_MAX_BYTES))
        size = length + HEADROOM_BYTES;
    if (size < (size_t)status.st_size && ftruncate(fd, (off_t)size) < 0)
        return negative_errno();

    _cleanup_free_ char *padded = xasprintf("%-*s\n", (int)size - 1, content);
    int r = file_write_all(fd, padded, size);
    if (r < 0 && lseek(fd, 0, SEEK_CUR) < (off_t)length)
        return r;
    return syncs && fsync(fd) < 0 ? negative_errno() : 0;
}

/* The new state goes into a spare file, which then swaps names with the real one. That is as
 * atomic as a rename, and works on the full disk that may be the very fault being saved. */
int state_write(const char *path, const json_t *state, mode_t mode) {
    _cleanup_free_ char *folder = path_dirname(path), *spare = state_spare_path(path);
    _cleanup_free_ char *content = must(json_dumps(state, JSON_INDENT(1)));
    int r = strlen(content) + HEADROOM_BYTES > WRITE_MAX_BYTES
                ? -EFBIG
                : overwrite(spare, content, mode, true);

    if (r < 0)
        return r;
    if (renameat2(AT_FDCWD, spare, AT_FDCWD, path, RENAME_EXCHANGE) < 0 && rename(spare, path) < 0)
        return negative_errno();

    _cleanup_close_ int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 || fsync(folder_fd) < 0)
        return negative_errno();
    /* So that the spare lacks nothing, should the real one be damaged. */
    overwrite(spare, content, mode, false);
    return 0;
}

int state_close_folder(const char *folder) {
    _cleanup_closedir_ DIR *files = opendir(folder);
    int r = 0;

    for (const struct dirent *entry; files && (entry = readdir(files));)
        if (entry->d_type != DT_LNK &&
            (strstr(entry->d_name, STATE_FILE) || after_prefix(entry->d_name, "history.")) &&
            fchmodat(dirfd(files), entry->d_name, 0600, 0) < 0)
            r = negative_errno();
    return r;
}

void boot_id_read(char ret[static BOOT_ID_SIZE]) {
    if (file_read_small(AT_FDCWD, "/proc/sys/kernel/random/boot_id", ret, BOOT_ID_SIZE) < 0)
        *ret = '\0';
    trim(ret);
}
