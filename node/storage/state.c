#include "node/storage/state.h"

#include <stdio.h>

#include "common/file.h"
#include "common/quantity.h"

#define WRITE_MAX_BYTES (16 * MIB)
/* The limit on reading is larger, since earlier releases put no limit on what they wrote. */
#define READ_MAX_BYTES (64 * MIB)
/* The padding lets the state grow on a full disk, by about fifty latches. */
#define HEADROOM_BYTES (32 * KIB)
/* Waiting records and events can never need more padding than this, so any more is cut off. */
#define PADDING_MAX_BYTES (8 * MIB)

const struct field state_heading_fields[] = {
    FIELD(struct state_heading, "version", version),
    FIELD(struct state_heading, "serial", serial),
    {0},
};

struct state_heading state_read_heading(const json_t *state) {
    struct state_heading heading = {0};

    fields_read(state_heading_fields, &heading, state);
    return heading;
}

int state_read_file(const char *path, json_t **ret) {
    _cleanup_text_ struct text content = {0};
    int r = file_read(path, READ_MAX_BYTES, &content, NULL);

    if (r < 0)
        return r;

    _cleanup_json_ json_t *state = json_loadb(content.data, content.length, 0, NULL);
    if (state_read_heading(state).version == 0)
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

/* Drops from a later version's state all that may have another meaning there. */
static void keep_lasting_keys(json_t *state) {
    static const char *const lasting[] = {
        "version",           "serial",        "boot_id",           "policy",  "runners",
        "inventory",         "compute",       "recovery",          "remotes", "outages",
        "unwritten_records", "unsent_events", STATE_IDENTITIES_KEY};
    _cleanup_json_ json_t *all = json_copy(state);

    json_object_clear(state);
    FOR_EACH(key, lasting, ELEMENTSOF(lasting))
        json_object_set(state, *key, json_object_get(all, *key));
}

int state_read(const char *path, json_t **ret) {
    _cleanup_free_ char *side_path = state_side_path(path);
    _cleanup_json_ json_t *state = NULL, *side = NULL;
    int r = read_or_spare(path, &state);

    if (read_or_spare(side_path, &side) >= 0 &&
        state_read_heading(side).serial > state_read_heading(state).serial) {
        *ret = TAKE_PTR(side);
        return 0;
    }
    if (r < 0)
        return r;
    if (state_is_of_later_version(state) && streq(path_basename(path), STATE_FILE))
        keep_lasting_keys(state);
    *ret = TAKE_PTR(state);
    return 0;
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

    _cleanup_free_ char *padded = must(malloc(size));

    memset(mempcpy(padded, content, length), ' ', size - length);
    padded[size - 1] = '\n';
    int r = file_write_all(fd, padded, size);
    if (r < 0 && lseek(fd, 0, SEEK_CUR) < (off_t)length)
        return r;
    return syncs && fsync(fd) < 0 ? negative_errno() : 0;
}

/* The new state goes into a spare file, which then swaps names with the real one. The swap is as
 * atomic as a rename, but needs no free space. A full disk may be the very fault being saved. */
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
    /* The spare is brought up to date, since it is read if the real file is damaged. */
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
