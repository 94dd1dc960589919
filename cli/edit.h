/* Changing files idempotently, with a record of what was changed. */
#pragma once

#include "common/credentials.h"
#include "common/json.h"

/* Makes the file hold `content`, or removes it if that is NULL, as `user` (NULL for ourselves).
 * Adds a line to `changes` unless it was so already. On failure it complains, and returns an
 * exit status. */
int edit_file(const char *path, const struct text *content, const struct credentials *user,
              json_t *changes);
/* A missing file reads as empty. */
int edit_read(const char *path, const struct credentials *user, struct text *ret);
