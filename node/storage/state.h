/* The state file: its format, and how it is read and written. */
#pragma once

#include "common/json.h"

/* Raise it only with a migration in state_read(), and keep every earlier fixture as a test. */
#define STATE_VERSION 1
#define STATE_FILE "state.json"
#define BOOT_ID_SIZE 40

/* -ENOENT if there is none, -EBADMSG if it is damaged. */
int state_read_file(const char *path, json_t **ret);
/* The same, but a file that cannot be read gives way to its spare, and one of a later version to
 * what we have saved beside it since. A later version's is read as far as we understand it. */
int state_read(const char *path, json_t **ret);
char *state_spare_path(const char *path);
/* Where to save while the file itself is a later version's. */
char *state_side_path(const char *path);

static inline bool state_is_of_later_version(const json_t *state) {
    return json_get_u64(state, "version") > STATE_VERSION;
}

/* Blocks. Needs no free space once it has succeeded. -EFBIG if the state is too large to write. */
int state_write(const char *path, const json_t *state, mode_t mode);
/* Makes the state and the history in that folder root's alone. Version 0.1.0 left them open. */
int state_close_folder(const char *folder);

/* Empty if it cannot be read. */
void boot_id_read(char ret[static BOOT_ID_SIZE]);
