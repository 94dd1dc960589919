/* Reads and writes the state file, and the smaller files that are saved in the same way.
 *
 * The state must outlive a crash, a damaged file and a full disk. So each file has a spare, and
 * both are padded with spaces, which keeps the blocks that the next save will need. */
#pragma once

#include "common/fields.h"

/* The format of the state. Raise the version when a key changes its meaning, unit or type. A new
 * key needs no new version, since readers skip unknown keys. Every earlier version must stay
 * readable, and keep its fixtures in tests/data.
 *
 * After a downgrade, holds and latches must still count, and stopped runners must still come back.
 * So the keys in keep_lasting_keys(), all that is below them, and the keys of the smaller files
 * never change their meaning: a new meaning takes a new key. The rest of a later version's state,
 * such as the jobs whose times let us delete files, is not read at all. */
#define STATE_VERSION 1
#define STATE_FILE "state.json"
#define STATE_LOCK_FILE ".lock"
#define STATE_IDENTITIES_KEY "identities"
#define STATE_REQUESTS_KEY "node_requests"
#define BOOT_ID_SIZE 40

struct state_heading {
    uint64_t version;
    uint64_t serial; /* rises with each change, so the newest of several copies has the highest */
};

extern const struct field state_heading_fields[];

/* Returns zeros for a NULL state. */
struct state_heading state_read_heading(const json_t *state);

static inline bool state_is_of_later_version(const json_t *state) {
    return state_read_heading(state).version > STATE_VERSION;
}

/* Reads exactly this file. Returns -ENOENT if there is none, and -EBADMSG if it is damaged. */
int state_read_file(const char *path, json_t **ret);
/* Reads the newest state that is saved under this path: the file, its spare if the file cannot be
 * read, or the side file if that is newer. */
int state_read(const char *path, json_t **ret);
char *state_spare_path(const char *path);
/* A later version's file is left as it is, and we save to this side file instead. */
char *state_side_path(const char *path);

/* Blocks. After the first success it needs no free space. Returns -EFBIG if the state is too large.
 */
int state_write(const char *path, const json_t *state, mode_t mode);
/* Makes the state and the history in the folder root's alone. Version 0.1.0 left them open. */
int state_close_folder(const char *folder);

/* Gives an empty string if the id cannot be read. */
void boot_id_read(char ret[static BOOT_ID_SIZE]);
