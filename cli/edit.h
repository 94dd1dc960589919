/* Changing the files that enrolment and `mode` write.
 *
 * A file that already has the wanted content is not touched, so a command can be repeated and can
 * say truly whether it changed anything. A file in a runner's folder is read and written as the
 * runner's user, since a job may have replaced it with a link. */
#pragma once

#include "common/credentials.h"
#include "common/string-list.h"

/* Makes the file hold `content`, or removes it if that is NULL, as `user` (NULL for ourselves).
 * Adds a line to `changes` if the file was changed. On failure it complains, and returns an exit
 * status. */
int edit_file(const char *path, const struct text *content, const struct credentials *user,
              struct string_list *changes);
/* Reads a file as `user`. A missing file reads as empty. Returns an exit status. */
int edit_read(const char *path, const struct credentials *user, struct text *ret);
