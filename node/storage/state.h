/* The state file: its format, and how it is read and written. */
#pragma once

#include "common/json.h"

/* Raise it only with a migration in state_read(), and keep every earlier fixture as a test. */
#define STATE_VERSION 1
#define STATE_FILE "state.json"
#define BOOT_ID_SIZE 40

/* -ENOENT if there is none, -EBADMSG if it is damaged, -EPROTONOSUPPORT if a later version wrote
 * it. */
int state_read(const char *path, json_t **ret);
/* Blocks. Needs no free space once it has succeeded. */
int state_write(const char *path, const json_t *state, mode_t mode);
/* Makes the state and the history in that folder root's alone. Version 0.1.0 left them open. */
int state_close_folder(const char *folder);

/* Empty if it cannot be read. */
void boot_id_read(char ret[static BOOT_ID_SIZE]);
