/* The state file: its format, and how it is read and written. */
#pragma once

#include "common/json.h"

/* Raise it only with a migration in state_read(), and keep every earlier fixture as a test. */
#define STATE_VERSION 1
#define STATE_FILE "state.json"
#define BOOT_ID_SIZE 40

/* -ENOENT if there is none, -EBADMSG if it is damaged, -EPROTONOSUPPORT if a later version wrote
 * it. */
int state_read(const char *folder, json_t **ret);
/* Blocks. Needs no free space once it has succeeded. */
int state_write(const char *folder, const json_t *state);

/* Empty if it cannot be read. */
void boot_id_read(char ret[static BOOT_ID_SIZE]);
